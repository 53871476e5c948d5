"""What `GET /metrics` gives Prometheus. A label holds a served dataset, a route or a status, never a caller's text."""

import time
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epr_assets.runtime.retriever import Retriever

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, retrievers: Mapping[str, Retriever]) -> None:
        self._datasets = set(retrievers)
        self.registry = registry = CollectorRegistry()
        labels = ["dataset", "route"]
        self._requests = Counter("epr_requests", "Requests.", [*labels, "status"], registry=registry)
        self._seconds = Histogram(
            "epr_request_seconds", "Time to a reply's last byte.", labels, registry=registry, buckets=_SECONDS
        )
        self.added_tokens = self._counter("added_tokens", "Tokens of examples that were added to chats.")
        self.lm_calls_saved = self._counter("lm_calls_saved", "Chats that the vote answered.")
        self.upstream_errors = self._counter("upstream_errors", "Calls to the chat model that failed or broke off.")
        self.retrieval_failures = self._counter("retrieval_failures", "Chats for which choosing examples failed.")
        versions = Gauge("epr_version", "The version that is served.", ["dataset"], registry=registry)
        for dataset, retriever in retrievers.items():
            versions.labels(dataset).set_function(lambda retriever=retriever: retriever.version or 0)  # type: ignore[misc]

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """Return middleware that counts and times each request. One whose caller left first has the status 499."""

        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                await app(scope, receive, send)
                return
            start, status = time.perf_counter(), 499

            async def watched(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            await app(scope, receive, watched)
            name = scope.get("path_params", {}).get("name")
            labels = name if name in self._datasets else "", getattr(scope.get("route"), "name", "")
            self._requests.labels(*labels, status).inc()
            self._seconds.labels(*labels).observe(time.perf_counter() - start)

        return measured

    def _counter(self, name: str, about: str) -> Counter:
        """Make a counter that shows 0 for each dataset from the start."""
        counter = Counter(f"epr_{name}", about, ["dataset"], registry=self.registry)
        for dataset in self._datasets:
            counter.labels(dataset)
        return counter

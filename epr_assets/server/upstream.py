"""Sends a request on to the dataset's `server.url`, and relays the answer as it arrives."""

import json
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from epr_assets.errors import EprError
from epr_assets.runtime.dialects import Dialect
from epr_assets.runtime.endpoint import Endpoint
from epr_assets.server.bodies import error_body, error_response

CHAT, RESPONSES = "chat/completions", "responses"

_PASSED_BACK = (b"content-type", b"cache-control", b"retry-after", b"x-request-id", b"x-ratelimit-", b"x-should-retry")
"""A header of the answer is passed back if its name starts with one of these."""

# Inside a model's text, quotes are escaped, so these match only the stream's own fields.
_ERROR = re.compile(rb'"error"\s*:\s*[^\sn]|"(type|object)": ?"error"|^error:', re.MULTILINE)
_END = re.compile(
    rb'^data: ?\[DONE\]|"finish_reason": ?"\w|"type": ?"response\.(completed|incomplete|failed)"', re.MULTILINE
)
_NOT_ABOUT_THE_KEY = re.compile(rb"moderation|flagged|budget|limit exceeded", re.IGNORECASE)


@dataclass(frozen=True)
class Upstream:
    """A dataset's chat model. `timeout`, `fields` and `omit_fields` are the `server.*` settings."""

    endpoint: Endpoint
    timeout: float = 60
    fields: Mapping[str, Any] = field(default_factory=dict)
    omit_fields: Sequence[str] = ()
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def evaluated_fields(self) -> dict[str, Any]:
        """The fields that evaluation adds to each chat request."""
        fields = {"temperature": 0, **self.fields}
        return {name: value for name, value in fields.items() if name not in self.omit_fields}

    def without_key(self, words: bytes) -> bytes:
        if not (key := self.endpoint.key):
            return words
        in_json = json.dumps(key)[1:-1]
        for spelling in (in_json.replace("/", "\\/"), in_json, key):
            words = words.replace(spelling.encode(), b"[key]")
        return words


def open_client() -> httpx2.AsyncClient:
    # Many servers close an idle connection after 5 s, and a request that is sent at that moment is lost.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)
    return httpx2.AsyncClient(limits=limits, follow_redirects=False)


class Relay(Response):
    """A response that calls the upstream server while it is sent, and ends that call as soon as the caller leaves.

    Only the body goes upstream: none of the caller's headers, and so no token, and no part of its address.
    """

    def __init__(
        self,
        client: httpx2.AsyncClient,
        upstream: Upstream,
        path: str,
        body: dict[str, Any] | None,
        on_error: Callable[[], None],
    ) -> None:
        """POST `body` to `path` below the server's URL, or GET it if there is no body."""
        super().__init__()
        self._client, self._upstream, self._path, self._body = client, upstream, path, body
        self._on_error, self._content, self.raw_headers = on_error, self._encoded(), []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def relay() -> None:
            if whole := await self._relay(send):
                if whole.status_code >= 400 or _ERROR.search(whole.body):
                    self._on_error()
                whole.raw_headers += self.raw_headers
                await whole(scope, receive, send)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

    async def _relay(self, send: Send) -> Response | None:
        """Send an answer that is a stream of events. Return any other whole, so that a break in it is a 502."""
        endpoint, timeout, sent = self._upstream.endpoint, self._upstream.timeout, self._content
        method, url = "POST" if sent else "GET", f"{endpoint.url}/{self._path}"
        own = {"Content-Type": "application/json"}
        if endpoint.key:
            own["Authorization"] = f"Bearer {endpoint.key}"
        try:
            async with self._client.stream(method, url, content=sent, headers=own, timeout=timeout) as answer:
                if not (answer.is_success and answer.headers.get("content-type", "").startswith("text/event-stream")):
                    body = await answer.aread()
                    if answer.status_code in (400, 422, 500) and self._path == CHAT:
                        self._upstream.dialect.learn(answer.text[:2000])
                        self._content = self._encoded()
                    return self._whole(answer, body) if self._content == sent else await self._relay(send)
                headers = [*self._passed_headers(answer), *self.raw_headers]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                async for lines in self._events(answer):
                    await send({"type": "http.response.body", "body": lines, "more_body": True})
        except httpx2.HTTPError as error:
            return error_response(*self._explain(error))
        await send({"type": "http.response.body"})
        return None

    def _encoded(self) -> bytes | None:
        """Write the body as evaluation would for this server, which may have refused the form of an earlier chat."""
        if (body := self._body) is None:
            return None
        # A chat that is too malformed to rewrite is the server's to judge.
        with suppress(LookupError, TypeError, AttributeError):
            body = self._upstream.dialect.adapt(body) if self._path == CHAT else body
        try:
            return json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise EprError("The body holds a number that is too large. Give a finite one.") from None

    def _whole(self, answer: httpx2.Response, body: bytes) -> Response:
        status = answer.status_code
        if 300 <= status < 400:
            return error_response(502, f"server.url redirects (HTTP {status}). Set it to the server's final address.")
        if status == 401 or (status == 403 and not _NOT_ABOUT_THE_KEY.search(body)):
            # Servers quote parts of a wrong key, which no search for the whole key would find.
            return error_response(status, f"server.url denied access. {self._upstream.endpoint.key_remedy}")
        response = Response(self._cleaned(body) if answer.is_success else self._upstream.without_key(body), status)
        response.raw_headers += self._passed_headers(answer)
        return response

    async def _events(self, answer: httpx2.Response) -> AsyncIterator[bytes]:
        """Yield whole lines, so that a key is never cut in two. A stream that breaks off ends with an error event.

        Without chunked encoding a break looks like the end, so only a last event shows that the answer is whole.
        """
        ended = failed = False
        status, cause = 502, "The stream from server.url ended before the answer was complete."
        try:
            async for lines in _whole_lines(answer.aiter_bytes()):
                ended, failed = ended or bool(_END.search(lines)), failed or bool(_ERROR.search(lines))
                yield b"".join(map(self._cleaned, lines.splitlines(keepends=True)))
        except httpx2.HTTPError as error:
            status, cause = self._explain(error)
        if failed or not ended:
            self._on_error()
        if not (failed or ended):
            # Chat clients look for `error`, and clients of the Responses API for `type` and `message`.
            event = {"type": "error", "message": cause} | error_body(status, cause)
            yield f"\ndata: {json.dumps(event)}\n\n".encode()

    def _explain(self, error: httpx2.HTTPError) -> tuple[int, str]:
        if isinstance(error, httpx2.TimeoutException):
            return 504, f"The server at server.url was silent for {self._upstream.timeout:g} s (server.timeout)."
        return 502, f"The connection to server.url failed ({type(error).__name__}). Is it running?"

    def _cleaned(self, words: bytes) -> bytes:
        """Take the key out of an error only: a local server's key may be an ordinary word, such as `none`."""
        return self._upstream.without_key(words) if _ERROR.search(words) else words

    def _passed_headers(self, answer: httpx2.Response) -> list[tuple[bytes, bytes]]:
        passed = [(name.lower(), value) for name, value in answer.headers.raw]
        return [(name, self._upstream.without_key(value)) for name, value in passed if name.startswith(_PASSED_BACK)]


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Regroup chunks to end at line breaks. A last line without one is kept only if its data is complete."""
    rest = b""
    async for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        yield lines + newline
    try:
        json.loads(rest.removeprefix(b"data:").replace(b"[DONE]", b"0"))
    except ValueError:
        return
    yield rest + b"\n\n"

"""The proxy: answers a chat request by the vote if that is certified, and else sends it on with examples."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import httpx2
from fastapi import Response

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message
from epr_assets.runtime.dialects import Request
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import Template
from epr_assets.server.apis import Api
from epr_assets.server.bodies import MOST_BYTES, has_media, text_length
from epr_assets.server.guard import log_fault
from epr_assets.server.metrics import Metrics
from epr_assets.server.upstream import Relay, Upstream


@dataclass(frozen=True)
class Proxy:
    dataset: str
    retriever: Retriever
    upstream: Upstream
    client: httpx2.AsyncClient
    metrics: Metrics

    def respond(self, api: Api, scope: str | None) -> Response:
        """If choosing examples fails, the request goes on without them: the application must not fail with it."""
        state, body = self.retriever.state, api.body
        examples: list[Example] = []
        try:
            chat = api.as_chat()
            if text_length(chat["messages"]) > MOST_BYTES:
                raise EprError("The chat has too much text to search by.")
            query = state.query_of(chat, scope)
            # The vote cannot see an image.
            voters = [] if has_media(chat["messages"]) else state.certified_voters(query)
            if voters and api.allows(turn := self._as_turn(state.packer.template, voters[0].output, query.scope)):
                reply = _traced(api.reply(turn), state.version, voters, "vote")
                self.metrics.lm_calls_saved.labels(self.dataset).inc()
                return reply
            enriched, chosen = state.enrich(chat, query)
            body = api.enriched(enriched, self.upstream)
            examples = [] if api.continues_stored_chat else chosen
            self.metrics.added_tokens.labels(self.dataset).inc(state.packer.example_tokens(examples))
        except Exception as error:
            log_fault("Choosing examples", error)
            self.metrics.retrieval_failures.labels(self.dataset).inc()
        body = api.with_defaults(body, self.upstream.evaluated_fields)
        return _traced(self.relay(api.path, body), state.version, examples, "lm")

    def relay(self, path: str, body: Request | None = None) -> Response:
        return Relay(self.client, self.upstream, path, body, self.metrics.upstream_errors.labels(self.dataset).inc)

    def _as_turn(self, template: Template, output: str, scope: str) -> Message:
        """Write an output as the assistant's turn of an example is written."""
        if "tools" in self.upstream.omit_fields:
            return {"role": "assistant", "content": template.show(output)}
        turn = template.reply_turns(output, scope, count())[0]
        for call in turn.get("tool_calls", ()):
            # An agent's later requests hold these ids, so each must be new. Mistral takes nine letters and digits.
            call["id"] = secrets.token_hex(5)[:9]
        return turn


def _traced(response: Response, version: int | None, examples: Sequence[Example], answered_by: str) -> Response:
    ids = ",".join(example.id for example in examples)
    response.headers.update({"X-Epr-Version": str(version), "X-Epr-Examples": ids, "X-Epr-Answered-By": answered_by})
    return response

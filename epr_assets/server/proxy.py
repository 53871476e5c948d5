"""The proxy: answers a chat request by the vote if that is certified, and else sends it on with examples."""

import copy
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import httpx2
from fastapi import Response

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, call_turns, read_calls, turn_text
from epr_assets.runtime.dialects import Request
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.vote import VOTERS
from epr_assets.server.apis import Api
from epr_assets.server.bodies import MOST_BYTES
from epr_assets.server.editing import has_media
from epr_assets.server.guard import log_fault
from epr_assets.server.metrics import Counters
from epr_assets.server.upstream import Relay, Upstream


@dataclass(frozen=True)
class Proxy:
    """One dataset's proxy."""

    retriever: Retriever
    upstream: Upstream
    client: httpx2.AsyncClient
    counters: Counters

    def respond(self, api: Api, scope: str | None) -> Response:
        """If choosing examples fails, the request goes on without them: the application must not fail with it."""
        body, examples, version = api.body, list[Example](), self.retriever.version
        try:
            # A copy follows no alias and no file, so all parts of one reply come from one state.
            retriever, chat = copy.deepcopy(self.retriever), api.as_chat()
            version = retriever.version
            if sum(len(turn_text(turn)) for turn in chat["messages"]) > MOST_BYTES:
                raise EprError("The chat has too much text to search by.")
            # The vote cannot see an image.
            output = None if has_media(chat["messages"]) else retriever.answer_request(chat, scope)
            if output is not None and api.allows(turn := self._as_turn(retriever, output, scope)):
                reply = _traced(api.reply(turn), version, _voters(retriever, chat, scope, output), "vote")
                self.counters.lm_calls_saved.inc()
                return reply
            enriched = retriever.enrich(chat, scope)
            body = api.enriched(enriched.request, self.upstream)
            if not api.continues_stored_chat:
                examples = enriched.examples
                self.counters.added_tokens.inc(enriched.added_tokens)
        except Exception as error:
            log_fault("Choosing examples", error)
            self.counters.retrieval_failures.inc()
        body = api.with_defaults(body, self.upstream.evaluated_fields)
        return _traced(self.relay(api.path, body), version, examples, "lm")

    def relay(self, path: str, body: Request | None = None) -> Response:
        return Relay(self.client, self.upstream, path, body, self.counters.upstream_errors.inc)

    def _as_turn(self, retriever: Retriever, output: str, scope: str | None) -> Message:
        """Write an output as the assistant's turn of an example is written."""
        template = retriever._state.packer.template.for_scope(scope or "")
        if template.tools and "tools" not in self.upstream.omit_fields and (calls := read_calls(output)):
            turn = call_turns(calls, iter(range(len(calls))))[0]
            # An agent's later requests hold these ids, so each must be new. Mistral takes nine letters and digits.
            return turn | {"tool_calls": [call | {"id": secrets.token_hex(5)[:9]} for call in turn["tool_calls"]]}
        return {"role": "assistant", "content": template.show(output)}


def _voters(retriever: Retriever, chat: Request, scope: str | None, output: str) -> list[Example]:
    state = retriever._state
    hits = state.pool.search([state.query_of(chat, scope)], VOTERS, -math.inf)[0]
    return [hit for hit in hits if hit.output == output]


def _traced(response: Response, version: int | None, examples: Sequence[Example], answered_by: str) -> Response:
    ids = ",".join(example.id for example in examples)
    response.headers.update({"X-Epr-Version": str(version), "X-Epr-Examples": ids, "X-Epr-Answered-By": answered_by})
    return response

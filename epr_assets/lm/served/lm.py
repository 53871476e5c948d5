"""The back end for an LM behind an OpenAI-compatible server."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TypeVar

from epr_assets.errors import EprError
from epr_assets.lm.base import LM, Faulty, LMPrompt, in_threads, with_tools
from epr_assets.lm.served.client import Api, Refused, ServerClient
from epr_assets.lm.served.replies import Reply, chat_answer, completion_answer
from epr_assets.lm.served.scores import LOCAL_SCORER, check_not_shifted, target_score
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.dialects import TEMPLATE_REPAIRS, Dialect, Request, tools_as_text
from epr_assets.runtime.endpoint import endpoint
from epr_assets.runtime.template import Pair, Prompt

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class ServedLM(LM):
    """Answers greedily by the chat or completions API, and scores if the server gives a prompt's log-probabilities.

    A call is one pair, one prompt or the scoring probe, however often it has to be sent.
    """

    model: str
    _: KW_ONLY
    api: Api
    url: str
    key_variable: str | None = None
    concurrency: int = 4
    timeout: float = 60
    retries: int = 5
    max_calls: int | None = None
    fields: Mapping[str, object] = field(default_factory=dict)
    omit_fields: Sequence[str] = ()
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        self._calls = 0
        self._can_score = False
        self._sends_tools = "tools" not in self.omit_fields
        # The newer name is not the first choice, because a server that does not know it generates without limit.
        for_chats = {**TEMPLATE_REPAIRS, "max_completion_tokens": _with_newer_length_field}
        self._dialect = Dialect(for_chats if self.api == "chat" else {"stop": lambda body: _without(body, ["stop"])})
        self._server = ServerClient(endpoint(self.url, self.key_variable), self.timeout, self.retries, self.fields)

    def close(self) -> None:
        self._server.close()

    def describe(self) -> dict[str, str]:
        return {"api": self.api, "url": self._server.url} | ({} if self._sends_tools else {"tools": "sent as text"})

    def _probe_scoring(self) -> None:
        """Raise unless the server can score. Many take `echo` and ignore it, so only a trial tells."""
        if self.api == "chat":
            raise EprError(f"The chat API cannot score: it gives no log-probabilities of a prompt.\n{LOCAL_SCORER}")
        self._calls += 1
        context, target = "one two three four", " five six"
        try:
            reply = self._echo(context + target, new_tokens=4)
        except Refused as error:
            raise EprError(
                f"The server at {self._server.url} refused to give log-probabilities of a prompt for "
                f"{self.model!r}: {error.reason}\n{LOCAL_SCORER}"
            ) from None
        check_not_shifted(reply)
        target_score(reply, context, target)
        self._can_score = True

    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        if pairs:
            self._check_cap(len(pairs) + (not self._can_score))
            if not self._can_score:
                self._probe_scoring()
            yield from self._call_each(self._score, pairs)

    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        if self.api == "completions" and not all(isinstance(prompt, str) for prompt in prompts):
            raise EprError(f"The completions API reads text, not chat messages. Name the LM 'chat:{self.model}'.")
        self._check_cap(len(prompts))

        def answer(prompt: LMPrompt) -> str:
            try:
                if self.api == "chat":
                    return self._chat(*with_tools(prompt, tools), max_new_tokens + self.reasoning_tokens, stop)
                stops = {"stop": [stop]} if stop else {}
                return completion_answer(self._send({"prompt": prompt, "max_tokens": max_new_tokens, **stops}), stop)
            except Refused as error:
                if not error.fault:
                    raise
                return Faulty.of(error.fault)

        yield from self._call_each(answer, prompts)

    def _check_cap(self, calls: int) -> None:
        if self.max_calls is not None and self._calls + calls > self.max_calls:
            raise EprError(
                f"This needs {calls:,} calls to {self.model!r}, but {self.max_calls - self._calls:,} of the "
                f"{self.max_calls:,} allowed are left. Raise server.max_calls, or ask for less."
            )

    def _call_each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        unsent = enumerate(items)

        def take() -> tuple[int, Item] | None:
            task = next(unsent, None)
            self._calls += bool(task)
            return task

        return ((at, result) for (at, _), result in in_threads(take, lambda task: call(task[1]), self.concurrency))

    def _score(self, pair: Pair) -> float:
        demonstration, query, target = pair
        # Some servers refuse max_tokens=0, and others read it as "no limit".
        return target_score(self._echo("".join(pair), new_tokens=1), demonstration + query, target)

    def _echo(self, text: str, new_tokens: int) -> Reply:
        return self._send({"prompt": text, "max_tokens": new_tokens, "echo": True, "logprobs": 1})

    def _chat(self, prompt: Prompt, tools: Sequence[Tool], room: int, stop: str) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        # The server is not told the stop string: it would end a turn that opens with a blank line at once.
        body: Request = {"messages": messages, "max_tokens": room}
        if tools and not isinstance(prompt, str):
            body["tools"] = list(tools)
        native = self._sends_tools
        reply = self._send(body if native else tools_as_text(body))
        if native and "tools" in body and reply.timings and self._drops_tools:
            self._sends_tools = False
            reply = self._send(tools_as_text(body))
        return chat_answer(reply, messages, stop, tools)

    @cached_property
    def _drops_tools(self) -> bool:
        """Where a chat template has no place for tools and calls, llama.cpp leaves them out and gives no error."""
        return not self._server.llama_cpp_shows_tools(self.model)

    def _send(self, own: Request) -> Reply:
        """Send a request. If the server objects to its form in a way that a rewrite mends, send that instead."""
        body = _without({"model": self.model, "temperature": 0, **own, **self.fields}, self.omit_fields)
        while True:
            sent = self._dialect.adapt(body)
            try:
                return self._server.send(self.api, sent)
            except Refused as error:
                if not error.fault:
                    self._dialect.learn(error.reason)
                if self._dialect.adapt(body) == sent:
                    raise


def _without(body: Request, names: Sequence[str]) -> Request:
    return {name: value for name, value in body.items() if name not in names}


def _with_newer_length_field(body: Request) -> Request:
    limit = {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in body else {}
    return limit | _without(body, ["max_tokens"])

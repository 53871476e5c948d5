"""A template writes examples and a query as a text prompt or a chat, and reads the LM's answer back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

from epr_assets.errors import EprError
from epr_assets.runtime.chat import (
    Message,
    Tool,
    Turn,
    call_id,
    call_turns,
    describe_tools,
    instructs,
    read_calls,
    read_chat,
    split_context,
    split_opening,
    tool_names,
    turn_text,
    write_turns,
)
from epr_assets.runtime.demonstrations import own_system
from epr_assets.runtime.example import Example, Request
from epr_assets.runtime.words import trim

Pair = tuple[str, str, str]
"""A demonstration, a query and a target. The LM reads the three joined, with nothing between them."""

Prompt = str | list[Message]

END_OF_EXAMPLES = (
    {"role": "user", "content": "Those were examples from other conversations. Ours starts now."},
    {"role": "assistant", "content": "Understood."},
)

_FIELD = re.compile(r"\{(input|context)\}")
_CONTEXT_LINE = "Context: {context}\n"
_STEP_NUMBER = re.compile(r"\s*(?<!\S)\d+#\)\s*")


@dataclass(frozen=True)
class Template:
    """Only `{input}`, `{context}` and `{output}` are special in a pattern, and nothing is special in the data."""

    pattern: str = "{input}\t{output}\n"
    instruction: str = ""
    numbered_steps: bool = False
    tools: Sequence[Tool] = field(default_factory=list)
    """Where there are tools, an output that holds calls becomes a chat's `tool_calls`."""
    scopes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each scope's own `instruction`, `tools` and `logged`. Any other scope gets the template's own."""
    logged: str | None = None
    """The log's system message, kept where a setting has changed the instruction."""
    conversations: bool = False
    """Whether the contexts are earlier turns. The pattern then serves text prompts alone."""
    mask: bool = False
    """Whether the examples are masked, so that added ones must be."""

    def __post_init__(self) -> None:
        lead, _, stop = self.pattern.partition("{output}")
        if "{input}" not in lead or not stop or "{output}" in stop or _FIELD.search(stop):
            raise EprError(
                f"prompt.template is {self.pattern!r}. It needs {{input}}, then {{output}} once, "
                'then the text that ends an answer, as in "{input}\\t{output}\\n".'
            )

    @classmethod
    def suited_to(cls, pool: Sequence[Example], pattern: str | None, instruction: str, numbered_steps: bool) -> Self:
        """Return a template under which every output can be read back. Without a pattern, one is chosen."""
        openings = {example.context[:20] for example in pool if example.context}
        conversations = bool(openings) and not any(split_context(opening)[0] for opening in openings)
        template = cls(pattern or _choose_pattern(pool), instruction, numbered_steps, conversations=conversations)
        template.check(pool)
        return template

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def for_scope(self, scope: str) -> "Template":
        """Return the template with this scope's instruction and tools, and nothing of any other scope's."""
        return self._by_scope.get(scope, self._by_scope[""]) if self.scopes else self

    def instructed(self, change: Callable[[str, str], str], scopes: Iterable[str] = ()) -> Self:
        """Return the template with each instruction, and those of `scopes`, set to `change(scope, instruction)`."""

        def changed(scope: str) -> dict[str, Any]:
            own = self.for_scope(scope)
            return {"instruction": change(scope, own.instruction), "tools": own.tools, "logged": own.system}

        return replace(
            self, scopes={scope: changed(scope) for scope in sorted({*self.scopes, *scopes} - {""})}, **changed("")
        )

    @property
    def system(self) -> str:
        """The system message that the examples were logged under."""
        return self.instruction if self.logged is None else self.logged

    @property
    def has_context(self) -> bool:
        return self.conversations or "{context}" in self.pattern

    @property
    def stop(self) -> str:
        return self.pattern.partition("{output}")[2]

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if self.stop in self.show(example.output):
                raise EprError(
                    f"The output for {example.input[:60]!r} holds {self.stop!r}, which ends an answer. Train with a "
                    "prompt.template that ends in something no output holds, or leave it unset to have one chosen."
                )

    def show(self, output: str) -> str:
        """Return an output as the LM sees it, which for BREAK is with numbered steps."""
        if not self.numbered_steps:
            return output
        return " ".join(f"{number}#) {step.strip()}" for number, step in enumerate(output.split(";"), 1))

    def read(self, answer: str) -> str:
        """Turn the LM's answer back into an output, which undoes `show`."""
        if not self.numbered_steps:
            return trim(answer)
        return _STEP_NUMBER.sub(" ;", answer.strip()).removeprefix(" ;")

    def query(self, example: Example) -> str:
        """Fill in the pattern up to where the output begins."""
        lead = self.pattern.partition("{output}")[0]
        lead = lead.removeprefix(_CONTEXT_LINE) if self.conversations and not example.context else lead
        return _FIELD.sub(lambda field: example.input if field[1] == "input" else example.context, lead)

    def demonstration(self, example: Example) -> str:
        return self.query(example) + self.show(example.output) + self.stop

    def pair(self, candidate: Example, query: Example, score_stop: bool) -> Pair:
        target = self.show(query.output) + (self.stop if score_stop else "")
        return self._opening(query, ()) + self.demonstration(candidate), self.query(query), target

    def text(self, best_first: Sequence[Example], query: Example, with_tools: bool = True) -> str:
        """Return the prompt for a completion model, with the best example last, next to the query."""
        opening = self._opening(query, self.offered(query) if with_tools else ())
        return opening + "".join(map(self.demonstration, reversed(best_first))) + self.query(query)

    def offered(self, query: Example) -> Sequence[Tool]:
        """Return the tools that go with a query: its request's own, even if they are none, or else its scope's."""
        own = query.request.tools if query.request else None
        return self.for_scope(query.scope).tools if own is None else own

    def may_show(self, query: Example) -> Callable[[Example], bool]:
        """Return a test that an example calls no tool which the query is not offered, in its output or before it."""
        if not self.for_scope(query.scope).tools:
            return lambda _: True
        names = tool_names(self.offered(query))

        def calls_only_those(example: Example) -> bool:
            texts = [example.output, *(turn.text for turn in split_context(example.context)[1] if turn.is_call)]
            return all(call["name"] in names for text in texts for call in read_calls(text))

        return calls_only_those

    def system_context(self, messages: Sequence[Message], scope: str) -> list[Turn]:
        """Return what a request's system message adds to the logged one or to the instruction, as a context's turn.

        It is empty unless the examples come from conversations, since only those are searched by a system message.
        """
        if not self.conversations:
            return []
        own, system = self.for_scope(scope), read_chat(split_opening(messages)[0])[0]
        additions = [own_system(known, system) for known in (own.system, own.instruction)]
        return min(additions, key=lambda turns: len(write_turns(turns)))

    def asking(self, messages: Sequence[Message], tools: Sequence[Tool] | None, scope: str) -> Example:
        """Return the query for a chat request, with the input and context that a row of the log would have."""
        return Request(messages, len(messages), tools, write_turns(self.system_context(messages, scope))).query(scope)

    def replaying(self, example: Example) -> Example:
        """Return the query that evaluates an example. `prompt.instruction` replaces the logged system message."""
        query, own = example.as_query(), self.for_scope(example.scope)
        query = query if self.has_context else without_context(query)
        if not query.request or own.logged is None:
            return query
        opening, turns = split_opening(query.request.messages)
        beyond = [turn.text for turn in own_system(own.logged, read_chat(opening)[0])]
        if system := "\n\n".join(filter(None, [own.instruction, *beyond])):
            turns.insert(0, {"role": "system", "content": system})
        return replace(query, request=replace(query.request, turns=turns, length=len(turns)))

    def messages(self, best_first: Sequence[Example], query: Example) -> list[Message]:
        """Return the chat: the caller's system turns or else the instruction, the examples, and the caller's turns."""
        turns = query.request.messages if query.request else [{"role": "user", "content": query.input}]
        opening, turns = split_opening(turns)
        instruction = self.for_scope(query.scope).instruction
        if instruction and not any(map(instructs, [*opening, *turns])):
            opening = [{"role": "system", "content": instruction}]
        examples = self.example_turns(best_first, query)
        if len(turns) == 1 and not (self.conversations and query.request):
            turns = [_with_text(turns[0], self._asked(query))]
        if examples and (len(turns) > 1 or (self.conversations and any(one.context for one in best_first))):
            # Many chat templates refuse two turns of the assistant in a row.
            examples += map(dict, END_OF_EXAMPLES[: 1 if turns[0].get("role") == "assistant" else 2])
        return [*opening, *examples, *turns]

    def example_turns(self, best_first: Sequence[Example], query: Example) -> list[Message]:
        """Return a user's and an assistant's turn for each example, with call ids that the query's turns do not use."""
        numbers = _unused_numbers(query.request.messages if query.request else [])
        turns: list[Message] = []
        for example in reversed(best_first):
            turns.append({"role": "user", "content": self._asked(example)})
            turns += self.reply_turns(example.output, query.scope, numbers)
        return turns

    def reply_turns(self, output: str, scope: str, numbers: Iterator[int]) -> list[Message]:
        """Return an output as the assistant's turn. Calls take their ids from `numbers`, and each gets a result."""
        if self.for_scope(scope).tools and (calls := read_calls(output)):
            return call_turns(calls, numbers)
        return [{"role": "assistant", "content": self.show(output)}]

    def _asked(self, example: Example) -> str:
        """Write an example's context and input as one user turn, so that its turns stay apart from the next one's."""
        if not self.conversations:
            return trim(self.query(example))
        if not example.context:
            return example.input
        earlier = split_context(example.context)[1]
        role = "tool" if earlier and earlier[-1].is_call else "user"
        return f"{example.context}\n{write_turns([Turn(role, example.input)])}"

    def _opening(self, query: Example, tools: Sequence[Tool]) -> str:
        parts = [self.for_scope(query.scope).instruction, describe_tools(tools) if tools else ""]
        return "".join(f"{part}\n\n" for part in parts if part)

    @cached_property
    def _by_scope(self) -> dict[str, "Template"]:
        return {scope: replace(self, scopes={}, **own) for scope, own in {"": {}, **self.scopes}.items()}


def without_context(query: Example) -> Example:
    """Return a chat's query for examples that have no context: they are searched by its last user turn alone."""
    if not query.request:
        return query
    asked = (turn_text(turn) for turn in reversed(query.request.messages) if turn["role"] == "user")
    return replace(query, input=next(asked, ""), context="", origin="")


def _with_text(turn: Message, text: str) -> Message:
    """Put the pattern's form of the input in place of a turn's one text. Its other blocks and keys stay."""
    if text == turn_text(turn):
        return turn
    if not isinstance(blocks := turn.get("content"), list):
        return turn | {"content": text}
    texts = [block for block in blocks if isinstance(block, dict) and "text" in block]
    return turn | {"content": [block | {"text": text} if [block] == texts else block for block in blocks]}


def _unused_numbers(messages: Sequence[Message]) -> Iterator[int]:
    calls = [call for turn in messages if isinstance(turn.get("tool_calls"), list) for call in turn["tool_calls"]]
    taken = {str(call.get("id")) for call in calls if isinstance(call, dict)}
    return (number for number in count(1) if call_id(number) not in taken)


def _choose_pattern(pool: Sequence[Example]) -> str:
    has_context = any(example.context for example in pool)
    labelled = (_CONTEXT_LINE if has_context else "") + "Input: {input}\nOutput:\n{output}\n"
    if any("\n" in example.output for example in pool):
        rule = "###"
        while any(f"\n{rule}" in example.output for example in pool):
            rule += "#"
        return f"{labelled}{rule}\n"
    return labelled if has_context or any("\t" in example.output for example in pool) else Template.pattern

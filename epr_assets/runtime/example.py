"""An example is an input with its output. An input sees the examples of its own scope, and the shared ones."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epr_assets import hashing
from epr_assets.files import read_rows, write_rows
from epr_assets.runtime.chat import Message, Tool, Turn, read_chat, searched_turns, split_context, write_turns
from epr_assets.runtime.words import normalised

COLUMNS = ("input", "output", "context", "occurrence", "scope", "group", "line", "origin")
"""The fields that are stored."""

HORIZON = 32
"""How many turns before the input a context can reach back."""

_SEARCHED_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class Request:
    """A chat request as its caller sent it, unmasked. The requests of one conversation share its list of turns."""

    turns: Sequence[Message]
    length: int
    """How many of the turns the request holds."""
    tools: Sequence[Tool] | None = None
    """None if the request names none, so that its scope's apply."""
    lead: str = ""
    """Text before the turns of its context: a context column, and what its system message adds to the instruction."""
    reply: str = ""
    """The reply that the log gives."""

    @property
    def messages(self) -> list[Message]:
        return list(self.turns[: self.length])

    def query(self, scope: str) -> "Example":
        """Return the query, whose input is the last user turn or the tool results that end the request."""
        _, turns, _ = read_chat(self.messages)
        end = len(turns) - (bool(turns) and turns[-1].role == "assistant")
        start = input_start(turns, end)
        context = "\n".join(filter(None, [self.lead, write_turns(turns[max(0, start - HORIZON) : start])]))
        text = "\n".join(turn.text for turn in turns[start:end])
        origin = origins(self.lead, turns)[end] if end > 1 else ""
        return Example(text, context=context, scope=scope, origin=origin, request=replace(self, reply=""))


def origins(lead: str, turns: Sequence[Turn]) -> list[str]:
    """Return a hash of the chat as it stood before each turn."""

    def extended(so_far: str, turn: Turn) -> str:
        return hashlib.blake2b(f"{so_far}{turn.role}:{turn.text}".encode(errors="replace"), digest_size=8).hexdigest()

    return list(accumulate(turns, extended, initial=lead))


def input_start(turns: Sequence[Turn], end: int) -> int:
    """Return where the input begins that `turns[end]` answers. The results of parallel calls are one input."""
    start = max(0, end - 1)
    while start and turns[start].role == turns[start - 1].role == "tool":
        start -= 1
    return start


@dataclass(frozen=True)
class Example:
    """A query is an example whose output is empty. An example from a chat is its short, masked demonstration."""

    input: str
    output: str = ""
    context: str = ""
    occurrence: int = 0
    scope: str = ""
    """The customer or group that the example belongs to. One without a scope belongs to all."""
    score: float = field(default=0.0, compare=False, repr=False)
    """On a searcher's hit, how well it matches the query. The hit still equals its example in the pool."""
    group: str = field(default="", compare=False, repr=False)
    """Examples that are not independent, such as the turns of one conversation, share a group."""
    line: int = field(default=0, compare=False, repr=False)
    """The line or row of the user's file that the example was read from, counted from 1. Elsewhere it is 0."""
    origin: str = field(default="", compare=False, repr=False)
    """For a turn of a longer chat, a hash of all the turns before it, of which the context keeps only some."""
    request: Request | None = field(default=None, compare=False, repr=False)
    """The logged request, with which the example is evaluated. A saved retriever never holds it."""

    @cached_property
    def id(self) -> str:
        scope = [self.scope] if self.scope else []
        return f"{hashing.fingerprint(self.input, self.output, self.context, *scope)}-{self.occurrence}"

    @property
    def input_text(self) -> str:
        """What an encoder reads: the context, or a chat's latest turns, and last the input."""
        before, turns = self._searched()
        return normalised("\n".join(filter(None, [before, write_turns(filter(None, turns))])))

    @property
    def search_parts(self) -> tuple[str, ...]:
        """The words of `input_text` in parts that search keeps apart, newest first. A table's row has one part.

        A chat has five: the input, the two turns before it, the last call, and its own system message.
        """
        before, turns = self._searched()
        texts = [turn.text if turn else "" for turn in reversed(turns)] or [""]
        return tuple(map(normalised, [*texts[:-1], "\n".join(filter(None, [before, texts[-1]]))]))

    @property
    def pair_text(self) -> str:
        return f"{self.input_text}\t{normalised(self.output)}"

    @property
    def question_keys(self) -> list[tuple[str, str, str]]:
        """Identify the question by its whole chat, if any, and by its texts. A correction replaces rows by either."""
        plain = (self.input, self.context, self.scope)
        return [("", self.origin, self.scope), plain] if self.origin else [plain]

    def as_query(self) -> "Example":
        """Return what an application would ask, which holds nothing of the output."""
        if self.request:
            return self.request.query(self.scope)
        return Example(self.input, context=self.context, scope=self.scope)

    def with_gold(self) -> "Example":
        """Return the example with its output unmasked, since the LM answers the unmasked request."""
        return replace(self, output=self.request.reply) if self.request else self

    def _searched(self) -> tuple[str, list[Turn | None]]:
        text = self.input[-_SEARCHED_CHARACTERS:]
        before, turns = split_context(self.context) if self.context else ("", [])
        if turns:
            return before, searched_turns(turns, text)
        return f"{before}\n{text}" if before else text, []


def number_repeats(examples: Iterable[Example]) -> list[Example]:
    """Count up the occurrences of identical examples, so that each has an id of its own."""
    seen: Counter[Example] = Counter()
    numbered = []
    for example in examples:
        numbered.append(replace(example, occurrence=seen[example]) if seen[example] else example)
        seen[example] += 1
    return numbered


def write_examples(path: Path, examples: Sequence[Example], requests: bool = False) -> None:
    """Store examples as Parquet. Only those to be evaluated need their `requests`, which are long and unmasked."""
    rows = [{"id": example.id} | {name: getattr(example, name) for name in COLUMNS} for example in examples]
    for row, example in zip(rows, examples, strict=True):
        row["request"] = request_json(example) if requests else ""
    write_rows(path, rows)


def request_json(example: Example) -> str:
    if not (request := example.request):
        return ""
    return json.dumps([request.messages, request.length, request.tools, request.lead, request.reply])


def read_examples(path: Path) -> list[Example]:
    return [
        Example(
            **{name: row[name] for name in COLUMNS if name in row},
            request=Request(*json.loads(row["request"])) if row.get("request") else None,
        )
        for row in read_rows(path)
    ]


def sees(scope: str, example: Example) -> bool:
    return example.scope in ("", scope)


class Scopes:
    """Applies `sees` to a whole pool at once."""

    def __init__(self, pool: Sequence[Example]) -> None:
        self._numbers = {"": 0}
        numbers = (self._numbers.setdefault(example.scope, len(self._numbers)) for example in pool)
        self._owners = np.fromiter(numbers, np.int32, len(pool))

    def visible(self, scope: str) -> NDArray[np.bool_]:
        """Tell for each pool example whether an input of this scope sees it."""
        mask: NDArray[np.bool_] = (self._owners == 0) | (self._owners == self._numbers.get(scope, 0))
        return mask

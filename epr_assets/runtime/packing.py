"""A packer fits as many of the best examples as it can into the token budget."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from epr_assets.errors import EprError
from epr_assets.models.loading import load_tokenizer
from epr_assets.runtime.example import Example
from epr_assets.runtime.selection import DEPTH, Selection, as_set
from epr_assets.runtime.template import Prompt, Template


class Tokens:
    """Under this tokenizer, a special token's spelling in the data, such as `<|endoftext|>`, stays text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        self.tokenizer = tokenizer

    @classmethod
    def from_model(cls, name: str, revision: str | None = None) -> Self:
        return cls(load_tokenizer(name, revision).backend_tokenizer)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls(Tokenizer.from_file(str(path)))

    def save(self, path: Path) -> None:
        self.tokenizer.save(str(path), pretty=False)

    def count(self, text: str) -> int:
        """Return how many tokens the LM reads for this text, with its start token if it has one."""
        return len(self.tokenizer.encode(text))

    def counts(self, texts: Sequence[str]) -> list[int]:
        blocks = (list(texts[start : start + 4096]) for start in range(0, len(texts), 4096))
        return [len(encoding) for block in blocks for encoding in self.tokenizer.encode_batch_fast(block)]


TOKENS_A_TURN = 8
"""This many are allowed for the role markers that a chat server puts around each message."""

_FIRST_DEPTH = 64
_SET_OF_ALL = 8
"""Where a prompt takes as many examples as fit, this many are chosen as a set, and the rest by rank."""


class InputTooLong(EprError):
    """The input does not fit the budget even with no examples."""


@dataclass(frozen=True)
class Packer:
    template: Template
    tokens: Tokens
    context_tokens: int
    answer_tokens: int
    max_examples: int | None
    chat: bool
    suggested_min_score: float | None = None
    """A registered retriever tells its user this, and never applies it unasked."""
    selection: Selection = "top"

    @property
    def budget(self) -> int:
        return self.context_tokens - self.answer_tokens

    def render(self, best_first: Sequence[Example], query: Example) -> Prompt:
        return self.template.messages(best_first, query) if self.chat else self.template.text(best_first, query)

    def size(self, best_first: Sequence[Example], query: Example) -> int:
        """Count the tokens that the budget must hold. The definitions of tools come on top."""
        return self.tokens.count(self.template.without_tools.text(best_first, query)) + self._markers(len(best_first))

    def choose(self, top: Callable[[int], Sequence[Example]], query: Example) -> list[Example]:
        """Take top hits for as long as they fit, best first. A hit that would not fit even alone is passed over.

        `top(depth)` gives the best `depth` hits, or all that there are. Serving, evaluation and promotion all choose
        here.
        """
        if (size := self.size([], query)) > self.budget:
            raise InputTooLong(
                f"The input {query.input[:60]!r} takes {size:,} tokens, but a context of {self.context_tokens:,} with "
                f"{self.answer_tokens:,} kept for the answer leaves {self.budget:,}. Shorten the input, or raise "
                "prompt.context_tokens with an LM that can read more."
            )
        depth = self.max_examples or _FIRST_DEPTH
        while True:
            hits = self._in_order(top, depth, query)
            usable = [hit for hit in hits if self.size([hit], query) <= self.budget][: self.max_examples]
            if self.size(usable, query) > self.budget:
                return self._longest_prefix(usable, query)
            if len(usable) == self.max_examples or len(hits) < depth:
                return usable
            depth *= 2

    def count_too_long(self, pool: Sequence[Example]) -> int:
        """Count the examples that fit in no prompt, even beside an empty input."""
        alone = self.tokens.counts([self.template.without_tools.text([example], Example("")) for example in pool])
        return sum(count + self._markers(1) > self.budget for count in alone)

    def _in_order(self, top: Callable[[int], Sequence[Example]], depth: int, query: Example) -> Sequence[Example]:
        if self.selection == "top":
            return top(depth)
        count = self.max_examples or _SET_OF_ALL
        hits, among = top(max(depth, DEPTH, 2 * count)), max(DEPTH, 2 * count)
        return [*as_set(hits[:among], query, count), *hits[among:]][:depth]

    def _markers(self, examples: int) -> int:
        turns = (3 if self.template.tools else 2) * examples + 3
        return TOKENS_A_TURN * turns if self.chat else 0

    def _longest_prefix(self, hits: list[Example], query: Example) -> list[Example]:
        return hits[: bisect_right(range(1, len(hits)), self.budget, key=lambda n: self.size(hits[:n], query))]


def answer_room(
    pool: Sequence[Example], template: Template, tokens: Tokens, context_tokens: int, chat: bool = False
) -> int:
    """Allow for the longest pool output, rounded up so that added rows seldom change it and void cached answers."""
    outputs = {template.show(example.output) for example in pool}
    longest = max(tokens.counts([(_at_length(output) if chat else output) + template.stop for output in outputs]))
    return min((longest // 32 + 1) * 32, context_tokens // 4)


def _at_length(output: str) -> str:
    """Write JSON as a chat model may: indented, and in a Markdown fence."""
    try:
        value = json.loads(output) if output.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        value = None
    return output if value is None else f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```"

"""A packer fits as many of the best examples as it can into the token budget."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer

from epr_assets.errors import EprError
from epr_assets.models.loading import load_tokenizer
from epr_assets.runtime.chat import describe_tools, parsed, split_context, turn_text, write_turns
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Prompt, Template
from epr_assets.runtime.vote import Certificate

_COUNTED_CHARACTERS = 500_000
"""A longer text's tokens are estimated from its start, so that a huge request does not hold up a server."""


class Tokens:
    """Counts an LM's tokens. A special token's spelling in the data, such as `<|endoftext|>`, stays text."""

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
        if len(text) > _COUNTED_CHARACTERS:
            return self.count(text[:_COUNTED_CHARACTERS]) * len(text) // _COUNTED_CHARACTERS
        return len(self.tokenizer.encode(text))

    def counts(self, texts: Sequence[str]) -> list[int]:
        blocks = (list(texts[start : start + 4096]) for start in range(0, len(texts), 4096))
        return [len(encoding) for block in blocks for encoding in self.tokenizer.encode_batch_fast(block)]


TOKENS_A_TURN = 8
"""An allowance for the role markers that a chat server puts around each message."""

_SEAM_TOKENS = 8
_FIRST_DEPTH = 64
_DEEPEST = 1024
"""Where most hits are passed over, the search for usable ones stops after this many."""


class InputTooLong(EprError):
    """The input leaves no room for an answer, even with no examples."""


@dataclass(frozen=True)
class Packer:
    """The budget holds a whole text prompt, but only the examples of a chat. Tools' definitions come on top."""

    template: Template
    tokens: Tokens
    context_tokens: int
    answer_tokens: int
    max_examples: int | None
    chat: bool
    suggested_min_score: float | None = None
    """Advice for the retriever's user. It is never applied unasked."""
    certificate: Certificate | None = None
    window: int | None = None
    """The most tokens that a local LM reads and writes, with the tools. A served LM's limit is unknown."""
    json_tools: bool = False
    """Whether the LM reads the tools' definitions as JSON, and not as compact text."""

    @property
    def budget(self) -> int:
        return self.context_tokens - self.answer_tokens

    def render(self, best_first: Sequence[Example], query: Example) -> Prompt:
        return self.template.messages(best_first, query) if self.chat else self.text(best_first, query)

    def for_lm(self, best_first: Sequence[Example], query: Example) -> str | dict[str, Any]:
        """Return what an LM is asked: a text, which describes the query's tools, or a chat's body, which has them."""
        prompt = self.render(best_first, query)
        return prompt if isinstance(prompt, str) else {"messages": prompt, "tools": list(self.template.offered(query))}

    def fits(self, examples: Sequence[Example], query: Example) -> bool:
        return self._budgeted(examples, self._shortened(query)) <= self._room(query)

    def text(self, best_first: Sequence[Example], query: Example) -> str:
        return self.template.text(best_first, replace(self, chat=False)._shortened(query))

    def size(self, best_first: Sequence[Example], query: Example) -> int:
        """Count all tokens of the prompt."""
        return self._budgeted(best_first, self._shortened(query)) + self._beside_budget(query)

    def example_tokens(self, examples: Sequence[Example]) -> int:
        """Count the tokens that examples add to a chat."""
        if not examples:
            return 0
        return self.tokens.count("".join(map(self.template.demonstration, examples))) + self._markers(examples)

    def choose(self, top: Callable[[int], Sequence[Example]], query: Example) -> list[Example]:
        """Take top hits for as long as they fit, best first. Serving, evaluation and promotion all choose here.

        `top(depth)` gives the best `depth` hits, or all that there are. A hit is passed over if it would not fit even
        alone, or calls a tool that the query is not offered.
        """
        room, may_show = self._room(query), self.template.may_show(query)
        query = self._shortened(query)
        if (size := self._budgeted([], query)) > room:
            remedy = "choose an LM" if room < self.budget else "raise prompt.context_tokens with an LM"
            raise InputTooLong(
                f"The input {query.input[:60]!r} takes {size - room:,} tokens too many, with {self.answer_tokens:,} "
                f"kept for the answer. Shorten the input, or {remedy} that can read more."
            )

        @cache
        def is_usable(hit: Example) -> bool:
            # The hit is measured by itself first, since the rest of a text prompt may be long. No token is shorter
            # than a byte, and joining two texts changes their count by a few tokens at most.
            text, spare = self.template.demonstration(hit), room - size - self._markers([hit])
            if len(text.encode()) + _SEAM_TOKENS <= spare:
                return may_show(hit)
            nearly_fits = self.tokens.count(text) - _SEAM_TOKENS <= spare
            return nearly_fits and may_show(hit) and self._budgeted([hit], query) <= room

        depth = self.max_examples or _FIRST_DEPTH
        while True:
            hits = top(depth)
            usable = list(islice(filter(is_usable, hits), self.max_examples))
            if self._budgeted(usable, query) > room:
                count = bisect_right(range(1, len(usable)), room, key=lambda n: self._budgeted(usable[:n], query))
                return usable[:count]
            if len(usable) == self.max_examples or len(hits) < depth or len(hits) - len(usable) >= _DEEPEST:
                return usable
            depth *= 2

    def count_too_long(self, pool: Sequence[Example]) -> int:
        """Count the examples that fit in no prompt, even beside an empty input."""
        if self.chat:
            texts = list(map(self.template.demonstration, pool))
        else:
            texts = [self.template.text([one], Example("", scope=one.scope), with_tools=False) for one in pool]
        sizes = zip(pool, self.tokens.counts(texts), strict=True)
        return sum(size + self._markers([one]) > self.budget for one, size in sizes)

    def _room(self, query: Example) -> int:
        """Return the budget, or less if a local LM could not read that much beside the tools and the chat."""
        if self.window is None:
            return self.budget
        return min(self.budget, self.window - self.answer_tokens - self._beside_budget(query))

    def _budgeted(self, best_first: Sequence[Example], query: Example) -> int:
        if self.chat:
            return self.example_tokens(best_first)
        return self.tokens.count(self.template.text(best_first, query, with_tools=False))

    def _beside_budget(self, query: Example) -> int:
        """Count what the budget does not cover: the tools' definitions, and a chat's own turns."""
        texts = list(map(turn_text, self.template.messages([], query))) if self.chat else []
        # The reply opens one more turn, and the exchange that ends the examples is as long as four.
        turns = len(texts) + 1 + (4 if len(texts) > 2 or self.template.conversations else 0)
        markers = TOKENS_A_TURN * turns if self.chat else 0
        if tools := self.template.offered(query):
            texts.append(json.dumps(list(tools), ensure_ascii=False) if self.json_tools else describe_tools(tools))
        return self.tokens.count("\n".join(texts)) + markers if texts else 0

    def _markers(self, examples: Sequence[Example]) -> int:
        turns = sum(3 if self.template.for_scope(one.scope).tools else 2 for one in examples)
        return TOKENS_A_TURN * turns if self.chat else 0

    def _shortened(self, query: Example) -> Example:
        """In a text prompt, a chat gets half of the room. It loses its oldest turns, then the end of a result."""
        if self.chat or not (query.request and query.context):
            return query
        allowed = (self._budgeted([], Example("", scope=query.scope)) + self._room(query)) // 2
        _, turns = split_context(query.context)
        is_result = bool(turns) and turns[-1].is_call
        while self._budgeted([], query) > allowed and (turns or (is_result and len(query.input) > 100)):
            text = query.input if turns else query.input[: len(query.input) // 2]
            turns = turns[len(turns) // 4 + 1 :]
            query = replace(query, input=text, context=write_turns(turns))
        return query


def answer_room(
    pool: Sequence[Example], template: Template, tokens: Tokens, context_tokens: int, chat: bool = False
) -> int:
    """Allow for the longest pool output, rounded up so that added rows seldom change it and void cached answers."""
    outputs = {template.show(example.output) for example in pool}
    longest = max(tokens.counts([(_at_length(output) if chat else output) + template.stop for output in outputs]))
    return min((longest // 32 + 1) * 32, context_tokens // 4)


def _at_length(output: str) -> str:
    """Write JSON as a chat model may: indented, and in a Markdown fence."""
    value = parsed(output) if output.startswith(("{", "[")) else output
    return output if isinstance(value, str) else f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```"

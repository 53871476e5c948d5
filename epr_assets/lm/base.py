"""This is the interface through which the pipeline uses any language model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from epr_assets.serving.calls import Tool
from epr_assets.serving.template import Pair, Prompt

T = TypeVar("T")


class LM(ABC):
    """A back end yields each result as soon as it has it, in any order, so that a cache can keep it."""

    @abstractmethod
    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        """Yield each pair's position and score."""

    @abstractmethod
    def iter_answers(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        """Yield each prompt's position and answer. The tools go with chats, since a text prompt describes its own."""

    def describe(self) -> dict[str, str]:
        """Return what the request for this LM resolved to, such as its device and precision."""
        return {}

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        """Return the log-probability of each pair's target, given its demonstration and query."""
        return _in_order(self.iter_scores(pairs))

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int = 128, stop: str = "\n", tools: Sequence[Tool] = ()
    ) -> list[str]:
        """Return the greedy continuation of each prompt, up to the stop string and without it."""
        return _in_order(self.iter_answers(prompts, max_new_tokens, stop, tools))


def _in_order(results: Iterable[tuple[int, T]]) -> list[T]:
    return [value for _, value in sorted(results, key=lambda result: result[0])]

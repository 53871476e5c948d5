"""The interface of an LM back end, and the ways in which a reply can fall short of an answer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Literal, Self, TypeVar

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.template import Pair, Prompt

T = TypeVar("T")
Result = TypeVar("Result")

LMPrompt = Prompt | dict[str, Any]
"""A text, a chat's turns, or a chat with tools of its own: `{"messages": [...], "tools": [...]}`."""


def with_tools(prompt: LMPrompt, shared: Sequence[Tool]) -> tuple[Any, Sequence[Tool]]:
    """Return a prompt's text or turns, and its tools. A chat with tools of its own never gets the shared ones."""
    return (prompt["messages"], prompt.get("tools") or ()) if isinstance(prompt, dict) else (prompt, shared)


class LM(ABC):
    """A back end. It yields each result as soon as it has it, in any order, so that the cache can keep it."""

    @abstractmethod
    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        """Yield each pair's position and score."""

    @abstractmethod
    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        """Yield each prompt's position and answer. The tools go with chats, since a text prompt describes its own."""

    def describe(self) -> dict[str, str]:
        """Return what the settings resolved to, such as the device and the precision."""
        return {}

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        """Return the log-probability of each pair's target, given its demonstration and query."""
        return _in_order(self.iter_scores(pairs))

    def generate(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int = 128, stop: str = "\n", tools: Sequence[Tool] = ()
    ) -> list[str]:
        """Return the greedy continuation of each prompt, up to the stop string and without it."""
        return _in_order(self.iter_answers(prompts, max_new_tokens, stop, tools))


def _in_order(results: Iterable[tuple[int, T]]) -> list[T]:
    return [value for _, value in sorted(results, key=lambda result: result[0])]


def in_threads(
    take: Callable[[], T | None], work: Callable[[T], Result], threads: int, start: Callable[[], None] | None = None
) -> Iterator[tuple[T, Result]]:
    """Yield each task with its result. `take` is asked for one whenever a thread is free, so nothing is queued.

    After a failure no task starts. Those that are running may be paid for, so their results come before it is raised.
    """
    pool = ThreadPoolExecutor(threads, initializer=start)
    running: dict[Future[Result], T] = {}
    failures: list[BaseException] = []
    try:
        while True:
            while not failures and len(running) < threads and (task := take()):
                running[pool.submit(work, task)] = task
            if not running:
                break
            finished = wait(running, return_when=FIRST_COMPLETED).done.pop()
            task = running.pop(finished)
            if failure := finished.exception():
                failures.append(failure)
            else:
                yield task, finished.result()
    finally:
        # An interrupt should not wait for a request's retries.
        pool.shutdown(wait=False)
    if failures:
        raise failures[0]


Fault = Literal["cut_off", "unbegun", "refused", "filtered", "empty"]

_LOST: tuple[Fault, ...] = ("unbegun", "refused", "filtered")
"""Faults after which it is unknown what the model would have answered."""
_ROOM_TO_REASON = (
    "give it room with server.reasoning_tokens = 4000, which the prompt's budget does not pay for, or have it reason "
    "less with server.fields"
)
_CAUSES: dict[Fault, str] = {
    "cut_off": "ran out of room in mid-answer. Raise prompt.answer_tokens. If the model reasons first, "
    + _ROOM_TO_REASON,
    "unbegun": f"ran out of room before the answer began, as those of a reasoning model do. So {_ROOM_TO_REASON}",
    "refused": "were refused by the model or withheld by the server. See its log, reword prompt.instruction, or choose "
    "another model for lm.inference",
    "filtered": "were blocked by the server's content filter. Loosen it, choose a model that has none, or remove the "
    "examples that trip it",
    "empty": "were empty. Check the model's chat template. If it has no place for tools, have them sent as text, with "
    'server.omit_fields = ["tools"]',
}
_LEAST, _SAMPLE = 3, 30
"""Work stops only after `_LEAST` faults, and their share is taken of at least `_SAMPLE` replies."""


class Faulty(str):
    """An answer whose reply fell short, with the reason. Its text is empty unless the reply was cut off."""

    fault: Fault

    @classmethod
    def of(cls, fault: Fault, text: str = "") -> Self:
        answer = cls(text)
        answer.fault = fault
        return answer


def is_lost(answer: str) -> bool:
    """Tell whether the reply says nothing of what the model would have answered."""
    return isinstance(answer, Faulty) and answer.fault in _LOST


def count_faults(answers: Sequence[str]) -> dict[str, int]:
    """Count the answers and each kind of fault, for a step's summary."""
    faults = Counter(answer.fault for answer in answers if isinstance(answer, Faulty))
    return {
        "answers": len(answers),
        "answers_cut_off": faults["cut_off"] + faults["unbegun"],
        "answers_refused": faults["refused"],
        "answers_filtered": faults["filtered"],
        "answers_empty": faults["empty"],
    }


def check_few(faults: Counter[Fault], seen: int, total: int, with_examples: bool) -> None:
    """Raise where a quarter of the replies are lost, or nine in ten are faulty in any way.

    A weak model rambles or falls silent now and then, and may always do so without examples. That is its result.
    """
    lost = sum(faults[fault] for fault in _LOST)
    sample = max(seen, min(total, _SAMPLE))
    for count, share in ((lost, 0.25), (faults.total() if with_examples else 0, 0.9)):
        if count >= _LEAST and count > share * sample:
            causes = (f"{times:,} {_CAUSES[fault]}." for fault, times in faults.most_common())
            raise EprError("\n".join([f"Stopped after {seen:,} of {total:,} replies, because:", *causes]))

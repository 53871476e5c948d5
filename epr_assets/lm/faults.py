"""A served LM's reply can fall short of an answer. A few such faults are counted, and many stop the work."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from epr_assets.errors import EprError

Fault = Literal["cut_off", "unbegun", "refused", "filtered", "empty"]

_LOST: tuple[Fault, ...] = ("unbegun", "refused", "filtered")
"""These leave it unknown what the model would have answered."""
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
    "filtered": "were blocked by the server's content filter. Loosen the filter, or remove the examples that trip it",
    "empty": "were empty. Check the model's chat template. If it has no place for tools, have them sent as text, with "
    'server.omit_fields = ["tools"]',
}
_LEAST, _SAMPLE = 3, 30
"""No work stops for fewer faults than the first, and a share is taken of at least as many replies as the second."""


class Faulty(str):
    """This is what a faulty reply holds of an answer, which is nothing unless it was cut off."""

    fault: Fault

    @classmethod
    def of(cls, fault: Fault, text: str = "") -> Self:
        answer = cls(text)
        answer.fault = fault
        return answer


def is_lost(answer: str) -> bool:
    return isinstance(answer, Faulty) and answer.fault in _LOST


def count_faults(answers: Sequence[str]) -> dict[str, int]:
    """Give the counts that a step's summary shows."""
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
    lost, sample = sum(faults[fault] for fault in _LOST), max(seen, min(total, _SAMPLE))
    for count, share in ((lost, 0.25), (faults.total() if with_examples else 0, 0.9)):
        if count >= _LEAST and count > share * sample:
            causes = (f"{times:,} {_CAUSES[fault]}." for fault, times in faults.most_common())
            raise EprError("\n".join([f"Stopped after {seen:,} of {total:,} replies, because:", *causes]))

"""Finds the confidence above which the vote's error is provably low, by fixed-sequence binomial tests.

The method is Learn then Test (Angelopoulos et al. 2021). Thresholds are tested from strict to loose, and the search
stops at the first that fails, so all the tests together keep the 95% confidence of one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr

from epr_assets import hashing
from epr_assets.data.splits import group_of
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.vote import DEPTH, Certificate, count_votes

_RISK = 0.05
_MOST_ROWS = 5000

_FIRST_SHARE = 0.5
"""The first test takes this share of the votes. With fewer, a wrong label or two would end the search at once."""

_LAST_SHARE = 0.95
"""The least confident votes always go to the LM. Inputs unlike any in the pool score among them, or lower."""

_FAR_SHARE = 0.02
"""The votes whose best hit scores lowest count as the least confident."""

_STEP_SHARE = 0.01


@dataclass(frozen=True)
class Calibration:
    """A certificate, with the counts behind it."""

    certificate: Certificate
    rows: int
    """Independent held-out rows."""
    eligible: int
    answered: int = 0
    wrong: int = 0

    def __str__(self) -> str:
        max_error = self.certificate.max_error
        if self.certificate.threshold is not None:
            return (
                f"The vote answers {self.answered:,} of {self.rows:,} held-out inputs without the LM, {self.wrong:,} "
                f"of them wrongly, so its error is under {max_error * 100:g}% with 95% confidence."
            )
        if self.eligible < (needed := rows_needed(max_error)):
            return (
                f"No input skips the LM. Certifying vote.max_error = {max_error:g} takes at least {needed:,} "
                f"independent held-out inputs that the vote can answer, and there are {self.eligible:,}. "
                "Add rows, or raise vote.max_error."
            )
        return (
            f"No input skips the LM. Of the vote's {self.answered:,} most confident held-out answers, {self.wrong:,} "
            f"are wrong, which is too many to certify vote.max_error = {max_error:g}. "
            "Correct the rows that `epr suspects` lists, add rows, or raise vote.max_error."
        )


def rows_needed(max_error: float) -> int:
    """Return the fewest answers that certify this error, if all are right: 299 for 1%."""
    return math.ceil(math.log(_RISK) / math.log1p(-max_error))


def calibrate(searcher: Searcher, held_out: Sequence[Example], max_error: float) -> Calibration:
    """Certify a searcher's vote on rows that are not in its pool, did not train it and chose nothing.

    Rows of one group, such as a conversation, are not independent, so one of each is drawn.
    """
    drawn: dict[str, Example] = {}
    for row in sorted(held_out, key=lambda row: hashing.number("calibration", row.id)):
        drawn.setdefault(group_of(row), row)
    rows = list(drawn.values())[:_MOST_ROWS]
    votes = [count_votes(row.as_query(), searcher.top(row.as_query(), DEPTH)) for row in rows]
    cast = [(vote, row) for vote, row in zip(votes, rows, strict=True) if vote and vote.eligible]
    min_score = float(np.quantile([vote.score for vote, _ in cast], _FAR_SHARE, method="lower")) if cast else 0.0
    # The far votes come last, where no threshold reaches them.
    outcomes = [(vote.confidence if vote.score >= min_score else -1, vote.output == row.output) for vote, row in cast]
    found = certify(outcomes, max_error, len(rows))
    return replace(found, certificate=replace(found.certificate, min_score=min_score))


def certify(outcomes: Sequence[tuple[float, bool]], max_error: float, rows: int) -> Calibration:
    """Find the loosest threshold that passes. `outcomes` has each eligible vote's confidence and whether it is right.

    Which thresholds are tested depends on the confidences alone, never on which votes are right.
    """
    count, needed = len(outcomes), rows_needed(max_error)
    passed = Calibration(Certificate(max_error), rows, count)
    if count < needed:
        return passed
    confidences, right = (np.array(column) for column in zip(*outcomes, strict=True))
    descending = np.sort(confidences)[::-1]
    first = max(needed, math.ceil(_FIRST_SHARE * count))
    for size in range(first, max(first, int(_LAST_SHARE * count)) + 1, math.ceil(_STEP_SHARE * count)):
        threshold = float(descending[size - 1])
        taken = right[confidences >= max(threshold, 0)]
        wrong = int(np.count_nonzero(~taken))
        if bdtr(wrong, len(taken), max_error) > _RISK:
            return passed if size > first else Calibration(passed.certificate, rows, count, len(taken), wrong)
        passed = Calibration(Certificate(max_error, threshold), rows, count, len(taken), wrong)
    return passed

"""Confidence intervals for an accuracy, and paired tests between two methods.

Examples of one group (a conversation, or near-copies of one input) are not independent, so the group is the unit.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE = 0.05

_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
_RESAMPLES = 10_000


def interval(scores: Sequence[float], groups: Sequence[str] | None = None) -> tuple[float, float]:
    """Return Wilson's 95% interval for the mean, with Kish's effective n over the groups.

    No scores from 0 to 1 vary more than right-or-wrong ones, so it also holds, on the wide side, for partial credit.
    """
    mean = fmean(scores)
    n = len(scores) ** 2 / sum(copies**2 for copies in Counter(groups or range(len(scores))).values())
    centre = (n * mean + _Z**2 / 2) / (n + _Z**2)
    half = _Z * (n * mean * (1 - mean) + _Z**2 / 4) ** 0.5 / (n + _Z**2)
    return min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half))


def in_percent(scores: Sequence[float], groups: Sequence[str]) -> str:
    """Write the mean with its interval, as in `41.7 (38.7 to 44.8)`."""
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in (fmean(scores), *interval(scores, groups))))


@dataclass(frozen=True)
class Comparison:
    """How much better one method did than another on the same examples, on a scale from -1 to 1."""

    difference: float
    low: float
    high: float
    """`low` and `high` bound the difference's 95% interval."""
    p: float
    n: int
    variance: float
    """The estimated variance of the difference."""

    @property
    def clearly_worse(self) -> bool:
        return self.p < SIGNIFICANCE and self.difference < 0

    @property
    def figures(self) -> str:
        p = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"
        return f"{self.difference * 100:+.1f} points, {self.low * 100:+.1f} to {self.high * 100:+.1f}, {p}"

    @property
    def verdict(self) -> str:
        word = "no clear difference" if self.p >= SIGNIFICANCE else "worse" if self.clearly_worse else "better"
        return f"{word} ({self.figures})"


def compare(
    scores: Mapping[str, float], baseline: Mapping[str, float], groups: Mapping[str, str] | None = None
) -> Comparison | None:
    """Compare two methods on the examples that both answered, if there are any. The mappings' keys are their ids."""
    by_group = defaultdict(list)
    for key in sorted(scores.keys() & baseline.keys()):
        by_group[groups[key] if groups else key].append(scores[key] - baseline[key])
    if not by_group:
        return None
    sums, sizes = (np.array([total(group) for group in by_group.values()], dtype=float) for total in (sum, len))
    n, p = int(sizes.sum()), _sign_flip_test(sums)
    mean = float(sums.sum() / n)
    variance = float(((sums - mean * sizes) ** 2).sum() / n**2)
    # Agresti and Min's adjustment gives the interval some width even where the methods agree on every example.
    units = n**2 / float((sizes**2).sum())
    centre = mean * units / (units + 2)
    half = _Z * (units * (units * variance + mean**2) + 1 - (units + 2) * centre**2) ** 0.5 / (units + 2)
    # The test is exact and the interval is not, so the interval gives way where they disagree about zero.
    low, high = max(-1.0, min(centre - half, mean)), min(1.0, max(centre + half, mean))
    if p >= SIGNIFICANCE:
        low, high = min(low, 0.0), max(high, 0.0)
    else:
        low, high = (max(low, 0.0), high) if mean > 0 else (low, min(high, 0.0))
    return Comparison(mean, low, high, p, n, variance)


def loss_bounds(methods: Sequence[Mapping[str, float]], groups: Mapping[str, str]) -> list[float]:
    """Bound how far each method's true accuracy lies below the truly best one's. All bounds hold with 95% confidence.

    A bound is the largest loss to any other method that Tango's score test does not reject, in steps of 0.1 points.
    Unlike the interval of `compare`, that test keeps its level where two methods almost always agree.
    """
    ids = [key for key in methods[0] if all(key in scores for scores in methods)]
    _, unit, sizes = np.unique([groups[key] for key in ids], return_inverse=True, return_counts=True)
    sums = np.array([np.bincount(unit, [scores[key] for key in ids]) for scores in methods])
    units, tested = len(ids) ** 2 / (sizes**2).sum(), np.linspace(0, 1, 1001)[:, None]
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE / max(2, len(methods)))
    bounds = []
    for number, own in enumerate(sums):
        lost = np.delete(sums, number, axis=0) - own  # other methods x groups
        loss = lost.sum(axis=1) / len(ids)
        variance = ((lost - loss[:, None] * sizes) ** 2).sum(axis=1) / len(ids) ** 2
        discordant = np.maximum(units * variance + loss**2, abs(loss))
        # The likeliest share of examples on which this method wins, if the tested loss is the true one.
        b, c = (2 - loss) * tested - discordant, (discordant - loss) / 2 * tested * (1 - tested)
        wins = (np.sqrt(b**2 + 8 * c) - b) / 4
        kept = tested - loss <= z * np.sqrt((2 * wins + tested * (1 - tested)) / units)
        bounds.append(min(1.0, int(kept.any(axis=1).sum()) / 1000))
    return bounds


def mean_difference(comparisons: Sequence[Comparison]) -> tuple[float, float, float]:
    """Return the unweighted mean over independent comparisons, and its 95% interval by the normal approximation."""
    mean = fmean(one.difference for one in comparisons)
    half = _Z * sum(one.variance for one in comparisons) ** 0.5 / len(comparisons)
    return mean, mean - half, mean + half


def _sign_flip_test(differences: NDArray[np.float64]) -> float:
    """Return the two-sided p. Where each group is simply right or wrong, this is McNemar's exact test."""
    changed = differences[differences != 0]
    if np.all(np.abs(changed) == 1):
        from scipy.special import bdtr

        return min(1.0, 2 * float(bdtr(min((changed > 0).sum(), (changed < 0).sum()), len(changed), 0.5)))
    rng = np.random.default_rng(0)
    sums = np.concatenate([rng.choice((-1, 1), (100, len(changed))) @ changed for _ in range(_RESAMPLES // 100)])
    return (1 + int((np.abs(sums) >= abs(changed.sum()) - 1e-9).sum())) / (1 + _RESAMPLES)

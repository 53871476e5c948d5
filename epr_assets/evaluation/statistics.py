"""Intervals and paired tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 10_000


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """Wilson's 95% interval for the mean. No scores from 0 to 1 vary more than right-or-wrong ones, so it also holds,
    on the wide side, for partial credit."""
    n, mean = len(scores), fmean(scores)
    centre = (n * mean + _Z**2 / 2) / (n + _Z**2)
    half = _Z * (n * mean * (1 - mean) + _Z**2 / 4) ** 0.5 / (n + _Z**2)
    return min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half))


@dataclass(frozen=True)
class Comparison:
    difference: float
    p: float
    n: int
    variance: float
    """Of the difference, as an estimate."""

    @property
    def verdict(self) -> str:
        figures = f"{self.difference * 100:+.1f} points, {'p < 0.001' if self.p < 0.001 else f'p = {self.p:.3f}'}"
        if self.p >= 0.05:
            return f"n is too small to tell ({figures})"
        return f"{'better' if self.difference > 0 else 'worse'} ({figures})"


def compare(scores: Mapping[str, float], baseline: Mapping[str, float]) -> Comparison | None:
    """A two-sided sign-flip test on the examples that both answered. For right or wrong, it is McNemar's exact test."""
    differences = np.array([scores[key] - baseline[key] for key in sorted(scores.keys() & baseline.keys())])
    if not len(differences):
        return None
    changed = differences[differences != 0]
    if np.all(np.abs(changed) == 1):
        from scipy.special import bdtr

        p = min(1.0, 2 * float(bdtr(min((changed > 0).sum(), (changed < 0).sum()), len(changed), 0.5)))
    else:
        rng = np.random.default_rng(0)
        sums = np.array([rng.choice((-1, 1), len(changed)) @ changed for _ in range(_RESAMPLES)])
        p = (1 + int((np.abs(sums) >= abs(changed.sum()) - 1e-9).sum())) / (1 + _RESAMPLES)
    return Comparison(float(differences.mean()), p, len(differences), float(differences.var()) / len(differences))


def mean_difference(comparisons: Sequence[Comparison]) -> tuple[float, float, float]:
    """The unweighted mean over independent comparisons, and its 95% interval by the normal approximation."""
    mean = fmean(one.difference for one in comparisons)
    half = _Z * sum(one.variance for one in comparisons) ** 0.5 / len(comparisons)
    return mean, mean - half, mean + half

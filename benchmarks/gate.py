"""Simulates promotion: how often it takes a new encoder of a known true gain, and how often it serves new rows.

`python -m benchmarks.gate` prints the table. It calls the real rules, on made-up scores.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from tabulate import tabulate

from epr_assets.pipeline.promotion import Contest, decide
from epr_assets.settings import RegistrySettings

DISAGREEMENT = 0.2
"""Two contenders of equal accuracy get different verdicts on this share of all inputs."""


def outcomes(n: int, encoder_gain: float = 0, rows_gain: float = 0, trials: int = 2000) -> dict[str, float]:
    """Return how often each contender wins on a holdout of n, given the true gains of the new rows and encoder."""
    rng, keys, wins = np.random.default_rng(0), [str(at) for at in range(n)], Counter[str]()

    def changed(right: np.ndarray, accuracy: float, gain: float) -> np.ndarray:
        flips = max(DISAGREEMENT, abs(gain))
        return right ^ (rng.random(n) < np.where(right, (flips - gain) / accuracy, (flips + gain) / (1 - accuracy)) / 2)

    for _ in range(trials):
        champion = rng.random(n) < 0.5
        reindexed = changed(champion, 0.5, rows_gain)
        challenger = changed(reindexed, 0.5 + rows_gain, encoder_gain)
        right = {"champion": champion, "reindexed": reindexed, "challenger": challenger}
        scores = {name: dict(zip(keys, map(float, verdicts), strict=True)) for name, verdicts in right.items()}
        groups, margin = dict(zip(keys, keys, strict=True)), RegistrySettings().margin
        contest = Contest(partial(_look_up, scores), groups, margin, "earned", rows_added=True, challenger_is_bm25=True)
        wins[decide(contest).winner] += 1
    return {name: wins[name] / trials for name in ("challenger", "reindexed", "champion")}


def _look_up(scores: Mapping[str, Mapping[str, float]], contender: str, ids: Sequence[str]) -> dict[str, float]:
    return {key: scores[contender][key] for key in ids}


if __name__ == "__main__":
    encoders, rows = (-0.1, -0.05, 0, 0.05), (0, -0.2)
    table = [
        [
            n,
            *(f"{outcomes(n, encoder_gain=gain)['challenger']:.0%}" for gain in encoders),
            *(f"{1 - outcomes(n, rows_gain=gain)['champion']:.1%}" for gain in rows),
        ]
        for n in (20, 50, 200, 500)
    ]
    taken, served = (f"encoder {gain * 100:+.0f}" for gain in encoders), (f"rows {gain * 100:+.0f}" for gain in rows)
    print(tabulate(table, ["holdout", *taken, *served], "github"))

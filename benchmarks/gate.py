"""A simulation shows how often promotion lets a worse model in, and how often it keeps a better one out.

`python -m benchmarks.gate` prints the table in docs/operations.md. It calls the real policy, on made-up scores.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from tabulate import tabulate

from epr_assets.evaluation.promotion import Contest, decide
from epr_assets.steps.promotion import MarginSettings

DISAGREEMENT = 0.2
"""The two models get different verdicts on this share of all inputs."""


def promoted_share(n: int, gain: float, trials: int = 4000, tries: int = 1) -> float:
    """Give how often the champion is replaced, when the challenger is truly better by `gain` on a holdout of n.

    With two tries, the champion over today's pool also contends, with the same true gain and independent errors.
    """
    rng, keys, replaced = np.random.default_rng(0), [str(at) for at in range(n)], 0
    for _ in range(trials):
        champion = rng.random(n) < 0.5
        scores = {"champion": champion}
        for contender in ("challenger", "reindexed"):
            scores[contender] = champion ^ (
                rng.random(n) < np.where(champion, DISAGREEMENT - gain, DISAGREEMENT + gain)
            )
        by_key = {name: dict(zip(keys, map(float, right), strict=True)) for name, right in scores.items()}
        inputs = dict(zip(keys, keys, strict=True))
        score = partial(_look_up, by_key)
        contest = Contest(score, inputs, MarginSettings().margin, "earned", tries > 1, challenger_is_bm25=True)
        replaced += decide(contest).winner != "champion"
    return replaced / trials


def _look_up(scores: Mapping[str, Mapping[str, float]], contender: str, ids: Sequence[str]) -> dict[str, float]:
    return {key: scores[contender][key] for key in ids}


if __name__ == "__main__":
    gains = (-0.1, -0.05, 0, 0.05, 0.1)
    rows = [
        [n, *(f"{promoted_share(n, gain):.0%} ({promoted_share(n, gain, tries=2):.0%})" for gain in gains)]
        for n in (20, 50, 200, 500)
    ]
    print(tabulate(rows, ["holdout", *(f"{gain * 100:+.0f} points" for gain in gains)], "github"))

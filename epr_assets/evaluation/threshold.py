"""Each searcher scores on a scale of its own, so a `min_score` for it is read off the holdout."""

import math
from collections.abc import Sequence

from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher

KEPT_SHARE = 0.95


def suggest_min_score(searcher: Searcher, holdout: Sequence[Example]) -> float | None:
    """Give the score that the best hit reaches for 95% of the inputs that have one, rounded down to four places."""
    queries = {example.as_query() for example in holdout}
    best = sorted((hit.score for query in queries for hit in searcher.top(query, 1)), reverse=True)
    return math.floor(best[math.ceil(KEPT_SHARE * len(best)) - 1] * 1e4) / 1e4 if best else None

"""Normalized exact match (Wolfson et al., 2020) asks whether two decompositions have the same normal form.

The verdict is approximate: the official rules run on tags from word lists, not on those of spaCy 2.1.
"""

from functools import lru_cache

from epr_assets.evaluation.qdmr.normal_form.analysis import analyse
from epr_assets.evaluation.qdmr.normal_form.canonical import canonical_labels
from epr_assets.evaluation.qdmr.normal_form.rewriting import rewrite
from epr_assets.evaluation.qdmr.steps import MalformedError, bounded_steps, exact_match


def nem(gold: str, prediction: str) -> bool:
    """A malformed decomposition matches only an exact copy of itself."""
    try:
        return exact_match(gold, prediction) or _normal_form(gold) == _normal_form(prediction)
    except MalformedError:
        return False


@lru_cache(maxsize=2**14)  # Every method is scored against the same gold decompositions.
def _normal_form(decomposition: str) -> list[str]:
    return canonical_labels(rewrite([analyse(step) for step in bounded_steps(decomposition)]))

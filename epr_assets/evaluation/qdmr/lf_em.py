"""Logical form exact match (Hasson and Berant, 2021) asks whether two decompositions apply the same operations."""

from collections.abc import Hashable, Mapping

from epr_assets.evaluation.qdmr.logical_form.graph import Operation, operations
from epr_assets.evaluation.qdmr.logical_form.words import representatives
from epr_assets.evaluation.qdmr.steps import MalformedError


def lf_em(question: str, gold: str, prediction: str) -> bool:
    """A side that cannot be read as a logical form matches nothing, not even itself."""
    try:
        expected, predicted = operations(gold), operations(prediction)
    except MalformedError:
        return False
    spelling = representatives(question)
    seen: dict[Hashable, int] = {}
    return _signatures(expected, spelling, seen) == _signatures(predicted, spelling, seen)


def _signatures(graph: Mapping[int, Operation], spelling: Mapping[str, str], seen: dict[Hashable, int]) -> set[int]:
    """Return a number for each operation that stands for it and all that it builds on.

    `seen` holds the numbers given so far. Written out in full, an operation could double in length with every step.
    """
    signatures: dict[int, int] = {}
    for number, step in graph.items():
        words = frozenset(spelling.get(word, word) for word in step.words)
        edges = tuple(sorted((edge.role, signatures[edge.target]) for edge in step.edges))
        signatures[number] = seen.setdefault((step.operator, step.properties, words, edges), len(seen))
    return set(signatures.values())

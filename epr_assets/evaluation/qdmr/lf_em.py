"""Logical form exact match (Hasson and Berant, 2021): whether two decompositions apply the same operations.

Each becomes a graph of operations, with filters and projections merged into what they narrow.
"""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import inflect
import lemminflect

from epr_assets.evaluation.qdmr import lf_operators
from epr_assets.evaluation.qdmr.lf_operators import REFERENCE, Operator, references
from epr_assets.evaluation.qdmr.steps import MalformedError, bounded_steps, dependency_order, step_number

_INFLECTOR = inflect.engine()
_WORD = re.compile(r"\w+")
_STOP_WORDS = re.compile(
    ",|a|and|any|are|as|be|besides|both|did|distinct|from|has|have|how|if|in|is|not|of|on|or|than|that|the|there"
    "|those|to|was|were|what|when|where|which|who|with"
)
_SYNONYMS = (
    (*lf_operators.UP, *lf_operators.TOP, "more", "last", "max", "maximum"),
    (*lf_operators.DOWN, *lf_operators.BOTTOM, "less", "first", "earlier", "earliest", "min", "minimum"),
    *lf_operators.ARITHMETIC.values(),
    ("0", "zero"),
    ("1", "one"),
    ("2", "two"),
    ("100", "hundred"),
    ("average", "avg", "mean"),
    ("equal", "equals", "same"),
    ("contain", "contains", "include", "includes"),
    ("begin", "begins", "start", "starts"),
    ("end", "ends"),
    ("besides", "discard", "not"),
    ("order", "ordered", "sort", "sorted"),
    ("either", "or"),
    ("any", "there"),
    ("which", "who"),
    ("elevation", "height"),
    ("and", "both"),
)
_ABSORBS = {(Operator.FILTER, Operator.FILTER), (Operator.FILTER, Operator.SELECT), (Operator.PROJECT, Operator.SELECT)}


class Edge(NamedTuple):
    role: str
    target: int


@dataclass(frozen=True)
class Operation:
    operator: Operator
    properties: frozenset[str]
    words: frozenset[str]
    edges: tuple[Edge, ...]


def lf_em(question: str, gold: str, prediction: str) -> bool:
    """Tell whether both sides have the same logical form. One that has none matches nothing, not even itself."""
    try:
        expected, predicted = operations(gold), operations(prediction)
    except MalformedError:
        return False
    spelling = _representatives(question)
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


def operations(decomposition: str) -> dict[int, Operation]:
    """Return the operations that are left after merging, by step number, each after those it points at."""
    graph = {number: _read(step) for number, step in enumerate(bounded_steps(decomposition), start=1)}
    order = dependency_order({number: [edge.target for edge in step.edges] for number, step in graph.items()})
    absorbed = set()
    for number in order:
        step = graph[number]
        source = next((edge.target for edge in step.edges if edge.role == "sub"), None)
        if source is not None and (step.operator, graph[source].operator) in _ABSORBS:
            edges = (*(edge for edge in step.edges if edge.target != source), *graph[source].edges)
            operator = Operator.FILTER if edges else Operator.SELECT
            graph[number] = replace(step, operator=operator, words=step.words | graph[source].words, edges=edges)
            absorbed.add(source)
    kept = graph.keys() - absorbed
    for number in reversed(order):
        if number in kept:
            kept.update(edge.target for edge in graph[number].edges)
    return {number: graph[number] for number in order if number in kept}


@lru_cache(maxsize=2**14)
def _read(step: str) -> Operation:
    step = " ".join(step.replace(",", " , ").split())
    for reference in references(step):
        step_number(reference[1:])
    operator = lf_operators.operator_of(step)
    properties = lf_operators.properties_of(step, operator)
    arguments = lf_operators.arguments_of(step, operator, properties)
    words = _content_words(
        REFERENCE.sub(" ", " ".join(arguments.values())), lf_operators.cue_words(operator, properties)
    )
    edges = (Edge(role, step_number(found[1:])) for role, text in arguments.items() for found in references(text))
    return Operation(operator, frozenset(properties), frozenset(words), tuple(edges))


def _content_words(text: str, cues: Collection[str]) -> set[str]:
    kept = (word for word in text.lower().split() if word not in cues and not _STOP_WORDS.fullmatch(word))
    return {piece for word in kept for piece in _WORD.findall(word)}


def _representatives(question: str) -> dict[str, str]:
    """Map each synonym, and each form of a word in the question, to the one word that stands for all its equals."""
    classes: dict[str, set[str]] = {}
    for group in (*_SYNONYMS, *map(_forms, _WORD.findall(question.lower()))):
        united = set(group).union(*(classes.get(word, ()) for word in group))
        classes.update(dict.fromkeys(united, united))
    return {word: min(members) for word, members in classes.items()}


@lru_cache(maxsize=2**16)
def _forms(word: str) -> frozenset[str]:
    """The official scorer picks the forms by the word's tag. Without a tagger, every reading of the word is taken."""
    lemmas = lemminflect.getAllLemmas(word)
    # `inflect` takes any final s for a plural, and would make "clas" of "class".
    known_singular = word.endswith("s") and lemmas.get("NOUN") == (word,)
    singular = not known_singular and _INFLECTOR.singular_noun(word)
    other_number = singular or _INFLECTOR.plural_noun(word)
    return frozenset((word, other_number, *lemmas.get("VERB", ())[:1], *lemmas.get("ADJ", ())[:1]))

"""A decomposition becomes a graph of operations, with filters and projections merged into what they narrow."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from epr_assets.evaluation.qdmr.logical_form.arguments import arguments_of
from epr_assets.evaluation.qdmr.logical_form.operators import Operator, operator_of
from epr_assets.evaluation.qdmr.logical_form.properties import cue_words, properties_of
from epr_assets.evaluation.qdmr.logical_form.references import REFERENCE, references
from epr_assets.evaluation.qdmr.logical_form.words import content_words
from epr_assets.evaluation.qdmr.steps import bounded_steps, dependency_order, step_number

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
    operator = operator_of(step)
    properties = properties_of(step, operator)
    arguments = arguments_of(step, operator, properties)
    words = content_words(REFERENCE.sub(" ", " ".join(arguments.values())), cue_words(operator, properties))
    edges = (Edge(role, step_number(found[1:])) for role, text in arguments.items() for found in references(text))
    return Operation(operator, frozenset(properties), frozenset(words), tuple(edges))

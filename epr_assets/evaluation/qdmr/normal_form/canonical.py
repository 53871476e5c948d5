"""This module turns a graph of nodes into a list of labels that does not depend on how the nodes were ordered."""

from collections import defaultdict
from collections.abc import Mapping

from epr_assets.evaluation.qdmr.normal_form.nodes import Call, Node, reference
from epr_assets.evaluation.qdmr.steps import dependency_order

# A label with its references written out can double with every step, so filters are ordered by this much of it.
_SORT_KEY_CHARACTERS = 2000


def canonical_labels(nodes: Mapping[int, Node]) -> list[str]:
    nodes = _with_sorted_filters(nodes)
    depths: dict[int, int] = {}
    levels = defaultdict(list)
    for number in dependency_order({number: node.uses() for number, node in nodes.items()}):
        depths[number] = max((depths[used] + 1 for used in nodes[number].uses()), default=0)
        levels[depths[number]].append(number)
    labels: list[str] = []
    names: dict[int, str] = {}
    for depth in sorted(levels):
        level = {number: _label(nodes[number], names) for number in levels[depth]}
        places = {label: place for place, label in enumerate(sorted(set(level.values())), start=len(labels) + 1)}
        labels.extend(places)
        names.update({number: f"@@{places[label]}@@" for number, label in level.items()})
    return labels


def _label(node: Node, names: Mapping[int, str]) -> str:
    if node.call is None:
        return " ".join(token.lemma if token.target is None else names[token.target] for token in node.tokens)
    variant = f"[{node.call.variant}]" if node.call.variant else ""
    return f"{node.call.operator}{variant}({','.join(names[argument] for argument in node.call.arguments)})"


def _with_sorted_filters(nodes: Mapping[int, Node]) -> dict[int, Node]:
    """Filters applied one after another commute, so each chain of them gets its conditions in a fixed order."""
    keys: dict[int, str] = {}
    users = defaultdict(set)
    filters: dict[int, tuple[int, ...]] = {}
    for number in dependency_order({number: node.uses() for number, node in nodes.items()}):
        node = nodes[number]
        keys[number] = _label(node, keys)[:_SORT_KEY_CHARACTERS]
        for used in node.uses():
            users[used].add(number)
        if node.call and node.call.operator == "FILTER" and node.call.variant is None:
            filters[number] = node.call.arguments
    chains: dict[int, list[int]] = {}
    for number, (subject, _) in filters.items():
        inner = chains.pop(subject) if subject in filters and users[subject] == {number} else []
        chains[number] = [*inner, number]
    result = dict(nodes)
    for chain in chains.values():
        conditions = sorted((filters[number][1] for number in chain), key=keys.__getitem__)
        for number, condition in zip(chain, conditions, strict=True):
            result[number] = _filter(filters[number][0], condition)
    return result


def _filter(subject: int, condition: int) -> Node:
    return Node((), [reference(subject, 0, 0), reference(condition, 1, 1)], Call("FILTER", None, (subject, condition)))

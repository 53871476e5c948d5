"""Normalized exact match (Wolfson et al., 2020): whether two decompositions have the same normal form.

The verdict is approximate: the official rules run on tags from word lists, not on those of spaCy 2.1.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from epr_assets.evaluation.qdmr.nem_graph import Call, Editor, Node, Token, reference
from epr_assets.evaluation.qdmr.nem_rules import OPERATOR_RULES, PHRASE_RULES
from epr_assets.evaluation.qdmr.nem_tagger import Word, analyse
from epr_assets.evaluation.qdmr.steps import MalformedError, bounded_steps, dependency_order, exact_match, step_number


def nem(gold: str, prediction: str) -> bool:
    """Tell whether both sides have the same normal form. A malformed one matches only an exact copy of itself."""
    try:
        return exact_match(gold, prediction) or _normal_form(gold) == _normal_form(prediction)
    except MalformedError:
        return False


@lru_cache(maxsize=2**14)  # Every method is scored against the same gold decompositions.
def _normal_form(decomposition: str) -> list[str]:
    return canonical_labels(rewrite([analyse(step) for step in bounded_steps(decomposition)]))


def rewrite(steps: Sequence[Sequence[Word]]) -> dict[int, Node]:
    """Return the nodes by number: first the steps, then what the rules extracted from them."""
    nodes = [Node(step, [_token(word, position) for position, word in enumerate(step)]) for step in steps]
    # Checked before any rule runs, since a dangling reference could come to point at an extracted node.
    dependency_order({number: node.uses() for number, node in enumerate(nodes, start=1)})
    for node in nodes:  # The list is also the work queue: extraction appends to it.
        if len(node.tokens) == 1 and node.tokens[0].tag.startswith("NN"):
            continue  # Most nodes are a lone noun, which no rule changes.
        for guarded in (True, False):
            editor = Editor(nodes, node, guarded)
            for rule in (*PHRASE_RULES, *OPERATOR_RULES):
                if node.call is None:
                    rule(editor)
    return dict(enumerate(nodes, start=1))


def _token(word: Word, position: int) -> Token:
    if match := re.fullmatch(r"@@(\d+)@@", word.text):
        return reference(step_number(match[1]), position, position)
    return Token(word.text, word.lemma, word.tag, position, position)


# A label with its references written out can double with every step, so filters are ordered by this much of it.
_SORT_KEY_CHARACTERS = 2000


def canonical_labels(nodes: Mapping[int, Node]) -> list[str]:
    """Return the graph as a list of labels that does not depend on the order of its nodes."""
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

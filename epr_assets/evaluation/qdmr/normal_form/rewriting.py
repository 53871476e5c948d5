"""From analysed steps to a graph of small nodes."""

import re
from collections.abc import Sequence

from epr_assets.evaluation.qdmr.normal_form.nodes import Editor, Node, Token, Word, reference
from epr_assets.evaluation.qdmr.normal_form.operator_rules import OPERATOR_RULES
from epr_assets.evaluation.qdmr.normal_form.phrase_rules import PHRASE_RULES
from epr_assets.evaluation.qdmr.normal_form.protection import ALL_GUARDS
from epr_assets.evaluation.qdmr.steps import dependency_order, step_number


def rewrite(steps: Sequence[Sequence[Word]]) -> dict[int, Node]:
    """The nodes by number: first the steps, then what the rules extracted from them."""
    nodes = [Node(step, [_token(word, position) for position, word in enumerate(step)]) for step in steps]
    # Checked before any rule runs, since a dangling reference could come to point at an extracted node.
    dependency_order({number: node.uses() for number, node in enumerate(nodes, start=1)})
    for node in nodes:  # The list is also the work queue: extraction appends to it.
        for guards in (ALL_GUARDS, frozenset()):
            editor = Editor(nodes, node, guards)
            for rule in (*PHRASE_RULES, *OPERATOR_RULES):
                if node.call is None:
                    rule(editor)
    return dict(enumerate(nodes, start=1))


def _token(word: Word, position: int) -> Token:
    if match := re.fullmatch(r"@@(\d+)@@", word.text):
        return reference(step_number(match[1]), position, position)
    return Token(word.text, word.lemma, word.tag, position, position)

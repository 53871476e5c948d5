"""This module applies NEM's rules to analysed steps, which gives a graph of small nodes."""

import re
from collections.abc import Sequence

from epr_assets.evaluation.qdmr.normal_form.nodes import Editor, Node, Token, Word, reference
from epr_assets.evaluation.qdmr.normal_form.operator_rules import OPERATOR_RULES
from epr_assets.evaluation.qdmr.normal_form.phrase_rules import PHRASE_RULES
from epr_assets.evaluation.qdmr.steps import dependency_order, step_number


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

"""These rules break a node into noun phrases and the filters on them."""

import re
from collections.abc import Callable, Sequence

from epr_assets.evaluation.qdmr.normal_form.nodes import Editor, Node, Token, Word

# A node is matched as a string with one of these letters for each token:
#   R reference   n common noun   p proper noun   J adjective   D determiner   I preposition or particle
#   b a form of "be"   V any other verb   x anything else
_LETTERS = {
    **dict.fromkeys(("NN", "NNS"), "n"),
    **dict.fromkeys(("NNP", "NNPS"), "p"),
    **dict.fromkeys(("JJ", "JJR", "JJS"), "J"),
    **dict.fromkeys(("DT", "PDT", "WDT", "PRP$", "WP$"), "D"),
    **dict.fromkeys(("IN", "TO", "RP", "POS"), "I"),
    **dict.fromkeys(("VB", "VBD", "VBG", "VBN", "VBP", "VBZ", "MD"), "V"),
}


def _letter(token: Token) -> str:
    if token.target is not None:
        return "R"
    return "b" if token.lemma == "be" else _LETTERS.get(token.tag, "x")


def _shape(node: Node) -> str:
    return "".join(map(_letter, node.tokens))


def _extract_all(editor: Editor, pattern: str) -> None:
    """Extract every span that the pattern's first group matches. A look-ahead lets the spans overlap."""
    editor.extract([range(*match.span(1)) for match in re.finditer(pattern, _shape(editor.node))])


def _close_filter(editor: Editor, pattern: str) -> None:
    if match := re.fullmatch(pattern, _shape(editor.node)):
        editor.close("FILTER", [range(*match.span("subject")), range(*match.span("condition"))])


def _drop_determiners(editor: Editor) -> None:
    node = editor.node
    node.tokens = [
        token
        for index, token in enumerate(node.tokens)
        if _letter(token) != "D"
        or node.step[node.step[token.first].head].lemma == "be"
        or editor.protects(range(index, index + 1))
    ]


def _split_compound(editor: Editor) -> None:
    node = editor.node
    if not re.fullmatch("[np]+[Rnp]", _shape(node)):
        return
    if all(node.step[token.first].modifies_noun for token in node.tokens[:-1]):
        while len(node.tokens) > 1 and node.tokens[1].target is None:
            made = Editor(editor.nodes, node, editor.guarded).extract([range(1, len(node.tokens))])
            if not made:
                return
            node = editor.nodes[made[0] - 1]


def _close_clause(editor: Editor) -> None:
    node, shape = editor.node, _shape(editor.node)
    if not shape.startswith("R"):
        return
    subject = node.tokens[0]
    for index, verb in enumerate(node.tokens):
        if shape[index] == "V" and subject.first <= node.step[verb.first].head <= subject.last:
            words = (token for token in node.tokens[index + 1 :] if token.target is None)
            if all(_descends(node.step, token.first, verb.first) for token in words):
                start = 2 if node.tokens[1].text == "that" else 1
                start += shape[start : start + 1] == "b"
                editor.close("FILTER", [range(1), range(start, len(shape))])
            return


def _descends(step: Sequence[Word], position: int, ancestor: int) -> bool:
    while position != ancestor and step[position].head != position:
        position = step[position].head
    return position == ancestor


PHRASE_RULES: tuple[Callable[[Editor], None], ...] = (
    _drop_determiners,
    lambda editor: _close_filter(editor, "(?P<subject>R)(D?b)?(?P<condition>[Rn])"),
    lambda editor: _extract_all(editor, "([Rnp]+)"),
    lambda editor: _extract_all(editor, "^(RI.[Rnp]*)"),
    _split_compound,
    lambda editor: _extract_all(editor, "(?=(JR|RD?bJ(?!R)))"),
    lambda editor: _extract_all(editor, "(?=(RD?b[Rnp]))"),
    lambda editor: _close_filter(editor, "(?P<condition>J)(?P<subject>R)"),
    lambda editor: _close_filter(editor, "(?P<subject>R)D?b(?P<condition>J)"),
    lambda editor: _close_filter(editor, "(?P<subject>R)(?P<condition>I.)"),
    lambda editor: _close_filter(editor, "(?P<condition>[Rnp])(?P<subject>R)"),
    _close_clause,
)

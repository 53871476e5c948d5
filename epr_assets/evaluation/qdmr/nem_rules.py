"""NEM's rules. Phrase rules break a node into noun phrases and filters; operator rules close it as an operator's call.

Cues are matched as substrings, as in the official scorer: "this" contains "is".
"""

import re
from collections.abc import Callable, Sequence

from epr_assets.evaluation.qdmr.nem_graph import AGGREGATE_WORDS, GUARDS_OF, SUPERLATIVE_WORDS, Editor, Node, Token
from epr_assets.evaluation.qdmr.nem_tagger import Word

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


_AGGREGATES = {
    "COUNT": ("number of",),
    "MAX": ("max", "highest", "largest", "most", "longest", "biggest", "more", "last", "longer", "higher", "larger"),
    "MIN": ("min", "lowest", "smallest", "least", "shortest", "less", "first", "shorter", "lower", "fewer", "smaller"),
    "SUM": ("sum", "total"),
    "AVG": ("average", "avg", "mean "),
}
_INEQUALITIES = {
    ">=": ("at least",),
    "=<": ("at most",),
    ">": ("more", "higher", "larger"),
    "<": ("less", "smaller", "lower"),
}
_POSITIONS = {
    "POS_LEFT_OF": (" left ",),
    "POS_RIGHT_OF": (" right ",),
    "POS_BETWEEN": (" between ", " middle of "),
    "POS_BEHIND_OF": (" behind ", " rear of "),
    "POS_IN_FRONT_OF": (" infront ",),
    "POS_TOUCHING": (" touch",),
    "POS_REFLECTING": (" reflect",),
    "POS_COVERS": (" cover", " obscur", " blocking", " blocked", " hidden", " obstruct"),
    "POS_NEAR": (" near", " close ", " closer ", " closest ", " next to ", " adjacent "),
}


def _contains(text: str, *cues: str) -> bool:
    return any(cue in text for cue in cues)


def _aggregate_in(text: str) -> str | None:
    return _first(text, _AGGREGATES)


def _comparator_in(text: str) -> str | None:
    if inequality := _first(text, _INEQUALITIES):
        return inequality
    if _contains(text, "same as", "equal", "is", "was", "are"):
        if "not " in text:
            return "!="
        if "any" not in text:
            return "="
    return "CONTAINS" if "contain" in text else None


def _position_in(text: str) -> str | None:
    return _first(text.replace(" front ", " infront ") if " in " in text else text, _POSITIONS)


def _first(text: str, table: dict[str, tuple[str, ...]]) -> str | None:
    return next((name for name, cues in table.items() if _contains(text, *cues)), None)


_AGGREGATE = re.compile("(number of|highest|largest|lowest|smallest|m(ax|in)(imum)?|sum|total|average|avg)( of)? #")
_COMPARATIVE = re.compile(
    "same as|(higher|larger|smaller|lower) than|more|less|at least|at most|equal|is|are|was|contain|include|has|have"
    "|(end|start)s? with|begin"
)
_UNION = re.compile("#[#0-9, andor]*|both [#0-9, and]*")


def _close(editor: Editor, operator: str, variant: str | None, arguments: Sequence[int | range]) -> None:
    spans = [range(argument, argument + 1) if isinstance(argument, int) else argument for argument in arguments]
    editor.close(operator, spans, variant, waived=GUARDS_OF.get(operator, frozenset()))


def _words(editor: Editor) -> list[str]:
    return [token.text for token in editor.node.tokens]


def _references(editor: Editor) -> list[int]:
    """Return the positions in the node at which references stand."""
    return [index for index, token in enumerate(editor.node.tokens) if token.target is not None]


def _first_occurrence(words: Sequence[str], start: int) -> range:
    """Find where the words from `start` to the end first occur, since the official scorer takes them from there."""
    tail = words[start:]
    first = next(index for index in range(start + 1) if words[index : index + len(tail)] == tail)
    return range(first, first + len(tail))


def _close_short_aggregate(editor: Editor) -> None:
    match editor.node.tokens:
        case [subject, that, verb, word] if that.text == "that" and verb.lemma == "be":
            index = 0
        case [word, subject]:
            index = 1
        case _:
            return
    if subject.target is not None and word.text in AGGREGATE_WORDS:
        _close(editor, "AGGREGATE", _aggregate_in(word.text), [index])


def _close_existence(editor: Editor) -> None:
    match editor.node.tokens:
        case [first, *between, last] if first.lemma in ("be", "if") and last.target is not None:
            if all(token.lemma in ("there", "be", "a", "an", "any") for token in between):
                _close(editor, "BOOLEAN", "EXIST", [len(between) + 1])


def _close_by_text(editor: Editor) -> None:
    """Only the first operator whose cue is present is tried, and some have no closed form at all."""
    text, found = " ".join(_words(editor)), _references(editor)
    n = len(found)
    if n == 0:
        return
    if n == 1 and _AGGREGATE.search(text):
        _close(editor, "AGGREGATE", _aggregate_in(text), found)
    elif "for each" in text:
        return
    elif n in (2, 3) and "where" in text and _COMPARATIVE.search(text):
        _close_comparative(editor)
    elif n == 2 and text.startswith("#") and "where" in text and _contains(text, *SUPERLATIVE_WORDS):
        _close(editor, "SUPERLATIVE", _aggregate_in(text), found)
    elif n >= 2 and _UNION.fullmatch(text):
        _close(editor, "UNION", None, found)
    elif n >= 2 and "both" in text and "and" in text:
        return
    elif n <= 2 and re.search("^#[0-9]+ |#[0-9]+$", text) and _contains(text, "besides", "not in"):
        if n == 2:
            _close(editor, "DISCARD", None, found)
    elif _contains(text, "sorted by", "order by", "ordered by"):
        return
    elif text.startswith(("if ", "is ", "are ")):
        _close_boolean(editor)
    elif n >= 2 and text.startswith("which"):
        if (extreme := _aggregate_in(text)) in ("MAX", "MIN"):
            _close(editor, "COMPARISON", extreme, found)
    elif n == 2 and text.startswith("#") and (position := _position_in(text)):
        _close(editor, "FILTER", position, found)


def _close_comparative(editor: Editor) -> None:
    words, found = _words(editor), _references(editor)
    text = " ".join(words)
    if "where #" in text:
        where = next(index for index, word in enumerate(words) if "where" in word)
        if text.count("where") > 1 or not found[0] < where < found[-1]:
            return
        attribute = next(index for index in found if index > where)
    elif len(found) == 2:
        attribute = found[1]
    else:
        return
    comparator = _comparator_in(text)
    value: int | range
    if comparator:
        value = _first_occurrence(words, len(words) - 1)
    else:
        value = found[2] if len(found) == 3 else _first_occurrence(words, found[1] + 1)
    _close(editor, "COMPARATIVE", comparator or "FILTER", [found[0], attribute, value])


def _close_boolean(editor: Editor) -> None:
    words, found = _words(editor), _references(editor)
    text, n = " ".join(words[1:]), len(found)
    if n >= 2 and (position := _position_in(text)):
        _close(editor, "BOOLEAN", position, found)
    elif n <= 2 and (comparator := _comparator_in(text)):
        _close(editor, "BOOLEAN", comparator, [found[0], _first_occurrence(words, len(words) - 1)])
    elif n == 1 and "there " in text and "any " in text:
        if found[0] == len(words) - 1:
            _close(editor, "BOOLEAN", "EXIST", found)
    elif n == 1 and text.endswith(" the same") and text.startswith(("all ", "both ", "#")):
        _close(editor, "BOOLEAN", "SAME", found)


OPERATOR_RULES: tuple[Callable[[Editor], None], ...] = (_close_short_aggregate, _close_existence, _close_by_text)

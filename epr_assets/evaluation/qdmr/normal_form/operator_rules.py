"""These rules recognise one of QDMR's operators in a node, and close the node as a call of it."""

import re
from collections.abc import Callable, Sequence

from epr_assets.evaluation.qdmr.normal_form.cues import aggregate_in, comparator_in, holds, position_in
from epr_assets.evaluation.qdmr.normal_form.nodes import Editor
from epr_assets.evaluation.qdmr.normal_form.protection import AGGREGATE_WORDS, GUARDS_OF, SUPERLATIVE_WORDS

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
        _close(editor, "AGGREGATE", aggregate_in(word.text), [index])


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
        _close(editor, "AGGREGATE", aggregate_in(text), found)
    elif "for each" in text:
        return
    elif n in (2, 3) and "where" in text and _COMPARATIVE.search(text):
        _close_comparative(editor)
    elif n == 2 and text.startswith("#") and "where" in text and holds(text, *SUPERLATIVE_WORDS):
        _close(editor, "SUPERLATIVE", aggregate_in(text), found)
    elif n >= 2 and _UNION.fullmatch(text):
        _close(editor, "UNION", None, found)
    elif n >= 2 and "both" in text and "and" in text:
        return
    elif n <= 2 and re.search("^#[0-9]+ |#[0-9]+$", text) and holds(text, "besides", "not in"):
        if n == 2:
            _close(editor, "DISCARD", None, found)
    elif holds(text, "sorted by", "order by", "ordered by"):
        return
    elif text.startswith(("if ", "is ", "are ")):
        _close_boolean(editor)
    elif n >= 2 and text.startswith("which"):
        if (extreme := aggregate_in(text)) in ("MAX", "MIN"):
            _close(editor, "COMPARISON", extreme, found)
    elif n == 2 and text.startswith("#") and (position := position_in(text)):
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
    comparator = comparator_in(text)
    value: int | range
    if comparator:
        value = _first_occurrence(words, len(words) - 1)
    else:
        value = found[2] if len(found) == 3 else _first_occurrence(words, found[1] + 1)
    _close(editor, "COMPARATIVE", comparator or "FILTER", [found[0], attribute, value])


def _close_boolean(editor: Editor) -> None:
    words, found = _words(editor), _references(editor)
    text, n = " ".join(words[1:]), len(found)
    if n >= 2 and (position := position_in(text)):
        _close(editor, "BOOLEAN", position, found)
    elif n <= 2 and (comparator := comparator_in(text)):
        _close(editor, "BOOLEAN", comparator, [found[0], _first_occurrence(words, len(words) - 1)])
    elif n == 1 and "there " in text and "any " in text:
        if found[0] == len(words) - 1:
            _close(editor, "BOOLEAN", "EXIST", found)
    elif n == 1 and text.endswith(" the same") and text.startswith(("all ", "both ", "#")):
        _close(editor, "BOOLEAN", "SAME", found)


OPERATOR_RULES: tuple[Callable[[Editor], None], ...] = (_close_short_aggregate, _close_existence, _close_by_text)

"""This module decides which words of an argument count, and which of them count as the same."""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import lemminflect

from epr_assets.evaluation.qdmr.logical_form import phrases

if TYPE_CHECKING:
    import inflect

_WORD = re.compile(r"\w+")
_STOP_WORDS = re.compile(
    ",|a|and|any|are|as|be|besides|both|did|distinct|from|has|have|how|if|in|is|not|of|on|or|than|that|the|there"
    "|those|to|was|were|what|when|where|which|who|with"
)
_SYNONYMS = (
    (*phrases.UP, *phrases.TOP, "more", "last", "max", "maximum"),
    (*phrases.DOWN, *phrases.BOTTOM, "less", "first", "earlier", "earliest", "min", "minimum"),
    *phrases.ARITHMETIC.values(),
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


def content_words(text: str, cues: Collection[str]) -> set[str]:
    kept = (word for word in text.lower().split() if word not in cues and not _STOP_WORDS.fullmatch(word))
    return {piece for word in kept for piece in _WORD.findall(word)}


def representatives(question: str) -> dict[str, str]:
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
    singular = not known_singular and _inflector().singular_noun(word)
    other_number = singular or _inflector().plural_noun(word)
    return frozenset((word, other_number, *lemmas.get("VERB", ())[:1], *lemmas.get("ADJ", ())[:1]))


@cache
def _inflector() -> "inflect.engine":
    import inflect  # Takes seconds, which a run that never scores BREAK should not pay.

    return inflect.engine()

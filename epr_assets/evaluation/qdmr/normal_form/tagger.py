"""This module gives a step's words their tags and lemmas, in place of the official scorer's spaCy 2.1 model."""

from collections.abc import Sequence

from epr_assets.evaluation.qdmr.normal_form.word_tags import FIXED_TAGS, lemmas_of, usual_tag

_WORD_CLASSES = {"NNS": "NOUN", "JJR": "ADJ", "JJS": "ADJ"} | dict.fromkeys(("VBD", "VBG", "VBN", "VBP", "VBZ"), "VERB")
_OWN_LEMMAS = ("more", "most", "less", "least")
_SUBJECTS = ("that", "which", "who")


def tag(tokens: Sequence[str]) -> list[str]:
    """Return each token's likeliest Penn Treebank tag, corrected where its neighbours rule that reading out."""
    tags = [usual_tag(token) for token in tokens]
    for index, word in enumerate(tokens):
        if word not in FIXED_TAGS and word.isalpha():
            previous, before = (tokens[index - 1], tags[index - 1]) if index else ("", None)
            after = tags[index + 1] if index + 1 < len(tags) else None
            tags[index] = _in_context(word, previous, before, after)
    return tags


def lemma(word: str, tag: str) -> str:
    if tag in ("PRP", "PRP$"):
        return "-PRON-"
    if tag not in _WORD_CLASSES or word in _OWN_LEMMAS:
        return word
    return lemmas_of(word).get(_WORD_CLASSES[tag], word.removesuffix("s") if tag == "NNS" else word)


def _in_context(word: str, previous: str, before: str | None, after: str | None) -> str:
    """Choose a word's tag from the word that precedes it and the tags before and after it."""
    usual, classes = usual_tag(word), lemmas_of(word)
    if before == "DT" and after in (None, "IN") and usual.startswith(("VB", "RB", "JJ")) and "NOUN" in classes:
        return "NNS" if usual == "VBZ" else "NN"  # the left of
    if usual == "NN" and "ADJ" in classes and lemmas_of(previous).get("VERB") == "be":
        return "JJ"  # that are round
    if usual.startswith("NN") and "VERB" in classes and (previous in _SUBJECTS or previous.startswith("@@")):
        return "VBZ"  # that border
    if after in ("NN", "NNS"):
        if usual == "VBN" and before in ("DT", "IN"):
            return "JJ"  # the united states
        if usual == "NN" and "ADJ" in classes:
            return "JJ"  # round spheres
    return usual

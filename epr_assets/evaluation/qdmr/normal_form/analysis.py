"""This module gives a step's tokens their tags, their lemmas and as much of a parse as NEM's rules ask about."""

from collections.abc import Sequence

from epr_assets.evaluation.qdmr.normal_form import tagger
from epr_assets.evaluation.qdmr.normal_form.nodes import Word
from epr_assets.evaluation.qdmr.normal_form.tokenizer import tokenize

_VERB = ("VB", "MD")
_BEFORE_A_VERB = (*_VERB, "DT", "WDT", "RB", "WRB", "PRP", "WP")


def analyse(step: str) -> list[Word]:
    tokens = tokenize(step)
    tags = tagger.tag(tokens)
    lemmas = list(map(tagger.lemma, tokens, tags))
    heads = _heads(tags, lemmas)
    return [Word(*analysis, modifies_noun=True) for analysis in zip(tokens, lemmas, tags, heads, strict=True)]


def _heads(tags: Sequence[str], lemmas: Sequence[str]) -> list[int]:
    """Guess for each word the position of its head, which is the word that it depends on.

    The verb after the opening nouns depends on them and heads the rest. A determiner before "be" depends on "be".
    """
    heads = list(range(len(tags)))
    start = next((position for position, tag in enumerate(tags) if not tag.startswith(("NN", "JJ", "DT"))), len(tags))
    for position in range(start, len(tags)) if start else ():
        if tags[position].startswith(_VERB) and lemmas[position] != "be":
            heads[position:] = [start - 1] + [position] * (len(tags) - position - 1)
            break
        if not tags[position].startswith(_BEFORE_A_VERB):
            break
    for position in range(1, len(tags)):
        if lemmas[position] == "be" and "DT" in tags[position - 1]:
            heads[position - 1] = position
    return heads

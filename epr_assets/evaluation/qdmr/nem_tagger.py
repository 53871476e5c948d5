"""Tokenizes, tags, lemmatizes and roughly parses a step for NEM, in place of the official scorer's spaCy 2.1 model.

Tags are the Penn Treebank's, and lemminflect is the dictionary.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import lemminflect


@dataclass(frozen=True)
class Word:
    """A word has a Penn Treebank `tag`, and a `head`, which is the position in the step of the word it depends on."""

    text: str
    lemma: str
    tag: str
    head: int
    modifies_noun: bool


_VERB = ("VB", "MD")
_BEFORE_A_VERB = (*_VERB, "DT", "WDT", "RB", "WRB", "PRP", "WP")


def analyse(step: str) -> list[Word]:
    tokens = tokenize(step)
    tags = _tags(tokens)
    lemmas = list(map(_lemma, tokens, tags))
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


_CLITIC = r"['\u2019](?:s|re|ve|ll|d|m)\b"
_INNER_MARK = rf"(?<=\d)[,:/](?=\d) | (?<=\d)-(?=[a-z]) | (?<=[a-z])-(?=\d) | [.&] | (?!{_CLITIC})['\u2019]"
_TOKEN = re.compile(
    rf"""
    @@\d+@@                                                  # a reference
    | (?:[a-z]\.){{2,}} | (?:mrs?|dr|jr|inc|co|vs|mt|[a-z])\.(?!\w)  # an abbreviation
    | \d\d?(?=[ap]m\b)                                       # the hour in 3pm
    | \w+?(?=n't\b) | n't\b | {_CLITIC}                      # half of a contraction
    | \w+ (?:(?:{_INNER_MARK})\w+)*                          # a word or a number
    | \S
    """,
    re.VERBOSE,
)


def tokenize(step: str) -> list[str]:
    """Return the step's tokens in lower case, with each reference `#k` written `@@k@@`."""
    return _TOKEN.findall(re.sub(r"#(\d+)", r"@@\1@@", step.lower()))


_WORD_CLASSES = {"NNS": "NOUN", "JJR": "ADJ", "JJS": "ADJ"} | dict.fromkeys(("VBD", "VBG", "VBN", "VBP", "VBZ"), "VERB")
_OWN_LEMMAS = ("more", "most", "less", "least")
_SUBJECTS = ("that", "which", "who")


def _tags(tokens: Sequence[str]) -> list[str]:
    """Return each token's likeliest Penn Treebank tag, corrected where its neighbours rule that reading out."""
    tags = [usual_tag(token) for token in tokens]
    for index, word in enumerate(tokens):
        if word not in FIXED_TAGS and word.isalpha():
            previous, before = (tokens[index - 1], tags[index - 1]) if index else ("", None)
            after = tags[index + 1] if index + 1 < len(tags) else None
            tags[index] = _in_context(word, previous, before, after)
    return tags


def _lemma(word: str, tag: str) -> str:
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


# The dictionary gives every class that a word can have, but not the usual one. These words keep theirs in any context.
FIXED_TAGS = {
    word: tag
    for tag, words in {
        "DT": "a an the this these those each every all any some no both either neither another",
        "WDT": "that which whose",
        "WP": "who whom what",
        "WRB": "when where why how",
        "PRP$": "my your his her its our their",
        "PRP": "i me you he him she it we us they them",
        "POS": "'s \u2019s",
        "EX": "there",
        "TO": "to",
        "IN": "of in on at by for from with without within into onto about above below under over between behind "
        "before after during through across against among around besides beside near than as if like per since until "
        "inside outside toward towards via whether along alongside amid beneath underneath beyond despite except "
        "unlike upon throughout versus because while although though unless out",
        "CC": "and or but nor plus",
        "MD": "can could may might must shall should will would",
        "VB": "be do have",
        "VBP": "are",
        "VBD": "was were did had",
        "VBZ": "is does has",
        "RB": "not n't also only very too so then here up down off ago away ever never again just",
        "CD": "zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty "
        "hundred thousand million",
        "JJ": "many much few several other same such first second third fourth fifth last next "
        "black white gray grey red green blue yellow brown orange pink purple cyan",
        "JJS": "most least",
        "JJR": "more less",
    }.items()
    for word in words.split()
}
_ENDINGS = {"JJ": "...(?:ic|ical|ous|ful|less|ive|[ai]ble|ish|ian|ese)$", "VBN": "...ed$", "NNS": "[^sui]s$"}


@lru_cache(maxsize=2**16)
def lemmas_of(word: str) -> dict[str, str]:
    """Return the word's lemma under each class, such as NOUN or VERB, that the dictionary gives it."""
    return {word_class: lemmas[0] for word_class, lemmas in lemminflect.getAllLemmas(word).items()}


@lru_cache(maxsize=2**16)
def usual_tag(word: str) -> str:
    if word.startswith("@@"):
        return "NNS"
    if word[0].isdigit():
        return "CD"
    if not any(map(str.isalpha, word)):
        return "SYM"
    if word in FIXED_TAGS:
        return FIXED_TAGS[word]
    if lemmas := lemmas_of(word):
        return _likeliest_tag(word, lemmas)
    # A word that the dictionary lacks is most often a name.
    return next((tag for tag, ending in _ENDINGS.items() if re.search(ending, word)), "NN")


def _likeliest_tag(word: str, lemmas: dict[str, str]) -> str:
    """Prefer a participle, then a graded adjective, then a noun, since steps are mostly noun phrases."""
    if lemmas.get("VERB", word) != word and not (word.endswith("s") and "NOUN" in lemmas):
        return "VBG" if word.endswith("ing") else "VBZ" if word.endswith("s") else "VBN"
    # "Number" is a noun before it is "more numb".
    if lemmas.get("ADJ", word) != word and ("NOUN" not in lemmas or word.endswith("est")):
        return "JJS" if word.endswith("st") else "JJR"
    if lemmas.get("ADJ") == word and "VERB" not in lemmas and "JJS" in lemminflect.getAllInflections(word):
        return "JJ"
    if "NOUN" in lemmas:
        return "NN" if lemmas["NOUN"] == word else "NNS"
    return "JJ" if "ADJ" in lemmas else "VB" if "VERB" in lemmas else "RB"

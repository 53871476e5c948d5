"""A word's likeliest Penn Treebank tag is guessed here from the word alone, with lemminflect as the dictionary."""

import re
from functools import lru_cache

import lemminflect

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

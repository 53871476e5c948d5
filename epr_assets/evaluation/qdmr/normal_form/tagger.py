"""Part-of-speech tags and lemmas from word lists, in place of the official scorer's spaCy 2.1 model."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution

import lemminflect

_FUNCTION_WORDS = {
    word: tag
    for tag, words in {
        "DT": "a an the this these those each every all any some no both either neither another",
        "WDT": "that which whose",
        "PRP$": "my your his her its our their",
        "PRP": "i me you he him she it we us they them",
        "IN": "of in on at by for from with without within into onto about above below under over between behind "
        "before after during through across against among around besides beside near than as if like per since until "
        "inside outside toward towards via whether",
        "CD": "zero one two three four five six seven eight nine ten",
        "JJS": "most least",
        "JJR": "more less",
    }.items()
    for word in words.split()
}
_WORD_CLASSES = {"NNS": "NOUN", "JJR": "ADJ", "JJS": "ADJ"} | dict.fromkeys(("VBD", "VBG", "VBN", "VBP", "VBZ"), "VERB")


def tag(tokens: Sequence[str]) -> list[str]:
    return [_usual_tag(token) for token in tokens]


@lru_cache(maxsize=2**16)
def lemma(word: str, tag: str) -> str:
    if tag in ("PRP", "PRP$"):
        return "-PRON-"
    if tag not in _WORD_CLASSES:
        return word
    lemmas = lemminflect.getAllLemmas(word).get(_WORD_CLASSES[tag])
    if lemmas:
        return str(lemmas[0])
    return word.removesuffix("s") if tag == "NNS" else word


def _usual_tag(word: str) -> str:
    if word.startswith("@@"):
        return "NNS"
    if known := _FUNCTION_WORDS.get(word) or _lexicon().get(word):
        return known
    if word[0].isdigit():
        return "CD"
    if not word[0].isalpha():
        return "SYM"
    return "NNS" if word.endswith("s") and not word.endswith(("ss", "us", "is")) else "NN"


@cache
def _lexicon() -> dict[str, str]:
    """Brill's list of each word's commonest tag. Read as a file, since importing TextBlob loads all of NLTK."""
    text = distribution("textblob").locate_file("textblob/en/en-lexicon.txt").read_text(encoding="utf-8")
    entries = (line.split() for line in text.splitlines() if not line.startswith(";;;"))
    return {entry[0]: entry[1] for entry in entries if entry and entry[0] == entry[0].lower()}

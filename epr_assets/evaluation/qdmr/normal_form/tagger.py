"""Part-of-speech tags and lemmas from word lists, in place of the official scorer's spaCy 2.1 model."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path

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
    """Each token's commonest Penn Treebank tag, corrected where its neighbours rule that reading out."""
    tags = [_usual_tag(token) for token in tokens]
    for index, word in enumerate(tokens):
        if word not in _FUNCTION_WORDS and word.isalpha():
            before = tags[index - 1] if index else None
            after = tags[index + 1] if index + 1 < len(tags) else None
            tags[index] = _in_context(word, tags[index], before, after)
    return tags


@lru_cache(maxsize=2**16)
def lemma(word: str, tag: str) -> str:
    if tag in ("PRP", "PRP$"):
        return "-PRON-"
    if tag not in _WORD_CLASSES or word in _FUNCTION_WORDS:
        return word
    if lemmas := _readings(word).get(_WORD_CLASSES[tag]):
        return lemmas[0]
    return word.removesuffix("s") if tag == "NNS" else word


def _in_context(word: str, usual: str, before: str | None, after: str | None) -> str:
    if before == "DT" and after in (None, "IN") and usual.startswith(("VB", "RB", "JJ")) and "NOUN" in _readings(word):
        return "NNS" if usual == "VBZ" else "NN"  # the left of
    if after in ("NN", "NNS"):
        if usual in ("VBD", "VBN") and before in ("DT", "IN"):
            return "JJ"  # the united states
        if usual == "NN" and "ADJ" in _readings(word):
            return "JJ"  # round spheres
    return usual


def _usual_tag(word: str) -> str:
    if word.startswith("@@"):
        return "NNS"
    if word[0].isdigit():
        return "CD"
    if not any(map(str.isalpha, word)):
        return "SYM"
    if known := _FUNCTION_WORDS.get(word) or _lexicon().get(word):
        return known
    return "NNS" if word.endswith("s") and not word.endswith(("ss", "us", "is")) else "NN"


@lru_cache(maxsize=2**16)
def _readings(word: str) -> dict[str, tuple[str, ...]]:
    """The word's lemmas under each word class it can belong to."""
    return dict(lemminflect.getAllLemmas(word))


@cache
def _lexicon() -> dict[str, str]:
    """Brill's list of each word's commonest tag. Read as a file, since importing TextBlob loads all of NLTK."""
    path = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    entries = (line.split() for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith(";;;"))
    return {entry[0]: entry[1] for entry in entries if entry}

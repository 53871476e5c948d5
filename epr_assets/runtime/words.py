"""Trims text, and splits it into words for search, also in scripts that are written without spaces."""

import re
import unicodedata

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_TOKEN = regex.compile(rf"([{_UNSPACED}]+)|([\w--[{_UNSPACED}]]+|[^\w\s])", regex.VERSION1)


def split_words(text: str) -> list[str]:
    """Return the words and punctuation marks. A script without spaces gives its characters and their adjacent pairs."""
    words = []
    for unspaced, word in _TOKEN.findall(text):
        if word:
            words.append(word)
        else:
            words += [*unspaced, *(unspaced[start : start + 2] for start in range(len(unspaced) - 1))]
    return words


def normalised(text: str) -> str:
    """Return the form that search compares, with decomposed, full-width and half-width letters made usual."""
    return unicodedata.normalize("NFKC", text)


def scope_spelling(scope: str) -> str:
    """Return a form in which scopes agree that differ only by case, spacing, Unicode form, or as 7 and 7.0 do."""
    return re.sub(r"\A([-+]?\d+)\.0+\Z", r"\1", " ".join(normalised(scope).casefold().split()))


def trim(text: str) -> str:
    """Remove the space around a text. One of several lines keeps its first line's indent, as the others keep theirs."""
    return drop_blank_start(text).rstrip() if "\n" in (bare := text.strip()) else bare


def drop_blank_start(text: str) -> str:
    return re.sub(r"\A\s*\n", "", text)

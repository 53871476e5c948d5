"""This module splits text into words for BM25 and overlap, also in scripts that are written without spaces."""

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

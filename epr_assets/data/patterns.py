"""An output's pattern is what is left of it once the words that it takes from its input are masked."""

import re
from itertools import groupby

from epr_assets.serving.words import split_words

_STRUCTURE = re.compile(r"\[(?:IN|SL):\w+|#\d+")
"""MTOP's labels and BREAK's references would otherwise be masked where an input has "in" or a digit."""


def pattern(text: str, output: str) -> tuple[str | None, ...]:
    """Give the output's words, with None for each run of words that also occur in its own input."""
    given = set(split_words(text.lower()))
    marked: list[tuple[str, bool]] = []
    for part in re.split(f"({_STRUCTURE.pattern})", output):
        if _STRUCTURE.fullmatch(part):
            marked.append((part, False))
        else:
            marked += [(word, word.lower() in given) for word in split_words(part)]
    words: list[str | None] = []
    for in_input, group in groupby(marked, key=lambda mark: mark[1]):
        run = [word for word, _ in group]
        words += [None] if in_input and any(word.isalnum() for word in run) else run
    return tuple(words)

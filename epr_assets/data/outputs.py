"""Compares outputs by their patterns and by the words that they share, and tells whether a pool's outputs repeat."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from epr_assets.runtime.example import Example
from epr_assets.runtime.words import split_words

_STRUCTURE = re.compile(r"\[(?:IN|SL):\w+|#\d+")
"""MTOP's labels and BREAK's references would otherwise be masked where an input has "in" or a digit."""

MOST_LABELS = 512
_FEWEST_KEYWORD_USES = 5


def outputs_repeat(pool: Sequence[Example]) -> bool:
    """Tell whether half of the rows or more share their output with another input, so that a vote can be right."""
    counts = _inputs_by_output(pool)
    return sum(count for count in counts.values() if count > 1) >= 0.5 * counts.total() > 0


def are_labels(pool: Sequence[Example]) -> bool:
    """Tell whether the outputs are a closed set, such as intents or stock replies: nearly all have several inputs."""
    counts = _inputs_by_output(pool)
    return sum(count for _, count in counts.most_common(MOST_LABELS) if count > 2) >= 0.9 * counts.total() > 0


def _inputs_by_output(pool: Sequence[Example]) -> Counter[str]:
    return Counter(output for _, output in {(example.input, example.output) for example in pool})


def pattern(text: str, output: str, keywords: Container[str] = ()) -> tuple[str | None, ...]:
    """Return the output's words, with None for each run of words that also occur in its own input. Keywords stay."""
    given = set(split_words(text.lower()))
    marked: list[tuple[str, bool]] = []
    for part in re.split(f"({_STRUCTURE.pattern})", output):
        if _STRUCTURE.fullmatch(part):
            marked.append((part, False))
        else:
            marked += [(word, word.lower() in given and word not in keywords) for word in split_words(part)]
    words: list[str | None] = []
    for in_input, group in groupby(marked, key=lambda mark: mark[1]):
        run = [word for word, _ in group]
        words += [None] if in_input and any(word.isalnum() for word in run) else run
    return tuple(words)


def find_keywords(pool: Sequence[Example]) -> set[str]:
    """Return the words of the outputs' own language: those that several outputs have, mostly when the input has not."""
    written, copied = Counter[str](), Counter[str]()
    for example in pool:
        given, words = set(split_words(example.input_text.lower())), set(split_words(example.output))
        written.update(words)
        copied.update(word for word in words if word.lower() in given)
    return {word for word, count in written.items() if count >= _FEWEST_KEYWORD_USES and copied[word] < count / 2}


def nearness(gold: str, answer: str) -> float:
    """Return, from 0 to 1, the mean of three agreements: of the words, of the word pairs, and of the whole."""
    wanted, given = ["", *split_words(gold), ""], ["", *split_words(answer), ""]
    return (token_f1(wanted[1:-1], given[1:-1]) + token_f1(pairwise(wanted), pairwise(given)) + (wanted == given)) / 3


def token_f1(wanted: Iterable[Hashable], given: Iterable[Hashable]) -> float:
    """Return the F1 between two bags of tokens. Two empty bags agree."""
    left, right = Counter(wanted), Counter(given)
    return 2 * (left & right).total() / (left.total() + right.total()) if left or right else 1.0


# The paper gives no list. This one is short because words such as "most" and "not" carry meaning in a program.
_STOP_WORDS = frozenset(
    "a an the of to in on at by for with from and or is are was were be been that this these those it its as".split()
)


def output_overlap(first: str, second: str) -> float:
    """Return the F1 between the two sets of words, without stop words and punctuation."""
    left, right = _content_words(first), _content_words(second)
    return token_f1(left, right) if left and right else 0.0


@lru_cache(maxsize=1 << 16)
def _content_words(text: str) -> frozenset[str]:
    return frozenset(word for word in split_words(text.lower()) if any(map(str.isalnum, word))) - _STOP_WORDS

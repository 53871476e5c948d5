"""Nearness says how close a text, such as a chat model's answer or a hit's output, comes to the gold output."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import pairwise

from epr_assets.serving.words import split_words


def nearness(gold: str, answer: str) -> float:
    """Give, from 0 to 1, the mean of three agreements: of the words, of the word pairs, and of the whole."""
    wanted, given = ["", *split_words(gold), ""], ["", *split_words(answer), ""]
    return (_f1(wanted[1:-1], given[1:-1]) + _f1(pairwise(wanted), pairwise(given)) + (wanted == given)) / 3


def _f1(wanted: Iterable[Hashable], given: Iterable[Hashable]) -> float:
    left, right = Counter(wanted), Counter(given)
    return 2 * (left & right).total() / (left.total() + right.total()) if left or right else 1.0

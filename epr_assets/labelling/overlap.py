"""Case-based reasoning learns from how much two outputs share."""

from functools import lru_cache

from epr_assets.serving.words import split_words

# The paper gives no list. This one is short because words such as "most" and "not" carry meaning in a program.
_STOP_WORDS = frozenset(
    "a an the of to in on at by for with from and or is are was were be been that this these those it its as".split()
)


def output_overlap(first: str, second: str) -> float:
    """Give the F1 between the two sets of words, without stop words and punctuation."""
    left, right = _content_words(first), _content_words(second)
    return 2 * len(left & right) / (len(left) + len(right)) if left and right else 0.0


@lru_cache(maxsize=1 << 16)
def _content_words(text: str) -> frozenset[str]:
    return frozenset(word for word in split_words(text.lower()) if any(map(str.isalnum, word))) - _STOP_WORDS

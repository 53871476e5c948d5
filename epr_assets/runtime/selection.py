"""Examples can be chosen as a set, which covers what the input says and what its output will probably need."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from math import fsum
from typing import Literal

from epr_assets.runtime.example import Example
from epr_assets.runtime.words import split_words

Selection = Literal["top", "set"]

DEPTH = 32
"""A set is chosen from this many of the top hits."""

_HALF_WORTH_RANK = 4
_INPUT_WEIGHT = 0.3
_OUTPUT_WEIGHT = 0.1


def as_set(hits: Sequence[Example], query: Example, count: int) -> list[Example]:
    """Put a set of `count` hits before the others, both in their own order. The top hit is always in it.

    A hit is worth something for its rank, and more for what it is the first to show: a word of the input, the more so
    the fewer hits have it, and a part of an output, the more so the more of the good hits have it.
    """
    worth = [_HALF_WORTH_RANK / (_HALF_WORTH_RANK + rank) for rank in range(len(hits))]
    words = [_words(hit.input) & _words(query.input) for hit in hits]
    parts = [output_parts(hit.input, hit.output) for hit in hits]
    votes, total = defaultdict[Hashable, float](float), sum(worth)
    for vote, own in zip(worth, parts, strict=True):
        for part in own:
            votes[part] += vote / total
    holders = Counter[Hashable](word for own in words for word in own)
    wanted = {word: _INPUT_WEIGHT / many**0.5 for word, many in holders.items()}
    wanted |= {part: _OUTPUT_WEIGHT * share**0.5 for part, share in votes.items()}
    chosen = cover(worth, [own | more for own, more in zip(words, parts, strict=True)], wanted, count)
    return [hits[at] for at in sorted(range(len(hits)), key=lambda at: at not in chosen)]


def cover(
    worth: Sequence[float], shows: Sequence[frozenset[Hashable]], wanted: Mapping[Hashable, float], count: int
) -> set[int]:
    """Take the first, and then each time the one that adds most: its own worth, and what it shows that is still wanted.

    What one adds can only fall, so only the best so far needs adding up again.
    """
    adds, counted = dict.fromkeys(range(len(worth)), float("inf")), {0}
    chosen, shown = set[int](), set[Hashable]()
    while adds and len(chosen) < count:
        if (best := max(adds, key=adds.__getitem__)) in counted:
            del adds[best]
            chosen, shown, counted = chosen | {best}, shown | shows[best], set()
        else:
            adds[best] = worth[best] + fsum(map(wanted.__getitem__, shows[best] - shown))
            counted.add(best)
    return chosen


@lru_cache(maxsize=1 << 11)
def output_parts(text: str, output: str) -> frozenset[Hashable]:
    """Give the output's words that do not come from its input, and each two of them that follow one another."""
    given = _words(text)
    own = [word for word in split_words(output.lower()) if word not in given and word[0].isalnum()]
    return frozenset([*zip(own), *pairwise(own)])


@lru_cache(maxsize=1 << 11)
def _words(text: str) -> frozenset[Hashable]:
    return frozenset(split_words(text.lower()))

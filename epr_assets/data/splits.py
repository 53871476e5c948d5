"""Each split and sample goes by a hash of the input, so row order never matters, and added rows move little.

The hash ignores the scope. All scopes share one encoder, so a text that it learned in one must not test it in another.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from epr_assets import hashing
from epr_assets.runtime.example import Example, number_repeats

DEV_SHARE = 0.1
MAX_HOLDOUT_SHARE = 0.1
MAX_COPIES = 3


def sample(examples: Sequence[Example], size: int | Literal["all"], purpose: str) -> list[Example]:
    """Take the first `size` examples in an order fixed by `purpose`. A larger sample holds every smaller one."""
    ordered = sorted(examples, key=lambda example: (hashing.number(purpose, example.input), example.id))
    return ordered if size == "all" else ordered[:size]


def sample_for_evaluation(rows: Sequence[Example], size: int | Literal["all"], merge_repeats: bool) -> list[Example]:
    """Take a sample that no single input can fill.

    The rows of an input share its hash, so they enter a sample together. An input with more than a few rows therefore
    gives one for each of its contexts and scopes, and each of those has a hash of its own.
    """
    copies = Counter(row.input for row in rows)
    drawn: dict[Example, str] = {}
    seen = set()
    for example in sorted(number_repeats(rows), key=lambda example: example.id):
        if not merge_repeats or copies[example.input] <= MAX_COPIES:
            drawn[example] = example.input
        elif (asked := example.input_text + (f"\0{example.scope}" if example.scope else "")) not in seen:
            seen.add(asked)
            drawn[example] = asked
    ordered = sorted(drawn, key=lambda example: hashing.number("evaluation", drawn[example]))
    return ordered if size == "all" else ordered[:size]


def cut_dev(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Split a dataset that comes as one file into training and dev examples. Even the smallest gives dev one input."""
    draws = [hashing.number("dev", example.input) / 2**64 for example in examples]
    limit = max(DEV_SHARE, min(draws))
    train = [example for example, draw in zip(examples, draws, strict=True) if draw > limit]
    dev = [example for example, draw in zip(examples, draws, strict=True) if draw <= limit]
    return train, dev


def cut_pool(
    train: Sequence[Example], pool_size: int | Literal["all"], holdout_size: int, merge_repeats: bool
) -> tuple[list[Example], list[Example]]:
    """Split training examples into the pool and the holdout. No input is in both."""
    examples = list(set(train)) if merge_repeats else number_repeats(train)
    holdout = sample(examples, min(holdout_size, int(len(examples) * MAX_HOLDOUT_SHARE)), "holdout")
    held = {example.input for example in holdout}
    return sample([example for example in examples if example.input not in held], pool_size, "pool"), holdout

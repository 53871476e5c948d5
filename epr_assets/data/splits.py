"""Splits and samples. Each goes by a hash, so row order never matters and added rows move next to nothing.

Rows that would give each other away stay on one side of a split: those with the same input, near-copies, and the turns
of a conversation. The hash ignores the scope. All scopes share one encoder, so a text that it learned in one scope must
not test it in another.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import regex

from epr_assets import hashing
from epr_assets.runtime.example import Example, number_repeats

DEV_SHARE = 0.1
CALIBRATION_SHARE = 0.25
"""With 10,000 rows, a smaller share often leaves too few to certify an error of 2%."""
MAX_HOLDOUT_SHARE = 0.1
FEWEST_GROUPS = 20
"""An evaluation with fewer independent examples carries no advice."""
MAX_COPIES = 3
"""An input gives a holdout or an evaluation set no more rows than this."""

_TICKET_LABEL = r"\b(?:ticket|case|order|ref|id|no)[\s\p{P}]*"
_TICKET = regex.compile(rf"{_TICKET_LABEL}[a-z]*-?\d+|#\s*\d+|(?:\b[a-z]+-)?\d{{3,}}")
_PUNCTUATION = regex.compile(r"[\s\p{P}]+")
_FEWEST_KEYS = 10
_MOST_SHARING_A_HASH = 10


def near_key(text: str, keep_numbers: bool = False) -> str:
    """Reduce a text so that near-copies are equal: those that differ in case, punctuation or a ticket number."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _PUNCTUATION.sub("", folded if keep_numbers else _TICKET.sub("", folded)) or text


def group_of(example: Example) -> str:
    """Name the unit that is split, and counted in intervals, as one."""
    return example.group or example.input


def grouped(examples: Sequence[Example]) -> list[Example]:
    """Give near-copies one group. Conversations are near-copies only if all of their inputs are.

    A row without near-copies has no group, and goes by its input. Other groups are named by a hash, so that a deleted
    row's text does not live on in its near-copies.
    """
    keys, inputs = _near_keys(examples), defaultdict[str, set[str]](set)
    for example in examples:
        inputs[group_of(example)].add(example.input)
    shapes = {unit: frozenset(keys[text] for text in texts) for unit, texts in inputs.items()}
    members = defaultdict[frozenset[str], set[str]](set)
    for unit, shape in shapes.items():
        members[shape] |= {unit} if len(shape) > 1 else inputs[unit]

    def name(shape: frozenset[str]) -> str:
        if len(shape) > 1:
            return min(members[shape])
        return hashing.fingerprint(*shape) if len(members[shape]) > 1 else ""

    names = {shape: name(shape) for shape in members}
    named = ((example, names[shapes[group_of(example)]]) for example in examples)
    return [example if group == example.group else replace(example, group=group) for example, group in named]


def unseen(rows: Sequence[Example], training: Sequence[Example]) -> list[Example]:
    """Keep the rows of which the training rows hold no near-copy with the same context."""
    keys = _near_keys([*training, *rows])
    known = {(keys[example.input], example.context) for example in training}
    return [row for row in rows if (keys[row.input], row.context) not in known]


def _near_keys(examples: Iterable[Example]) -> dict[str, str]:
    """Where little but numbers tells the inputs apart, the numbers are the task, and not tickets."""
    keys = {example.input: near_key(example.input) for example in examples}
    return keys if len(set(keys.values())) >= _FEWEST_KEYS else {text: near_key(text, True) for text in keys}


def sample_pool(examples: Sequence[Example], size: int | Literal["all"]) -> list[Example]:
    """Take the first `size` examples in hash order, so that the pool's head of any length is a random sample.

    The rows of an input share its hash. Those of a frequent one, such as "yes" in many conversations, could then fill
    the head, so each has a hash of its own.
    """
    copies = Counter(example.input for example in examples)

    def place(example: Example) -> tuple[int, str]:
        drawn = example.id if copies[example.input] > _MOST_SHARING_A_HASH else example.input
        return hashing.number("pool", drawn), example.id

    ordered = sorted(examples, key=place)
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
    """Split a dataset that comes as one file into training and dev examples. Even the smallest gives dev one group."""
    rows = grouped(examples)
    draws = [_draw("dev", group_of(row)) for row in rows]
    limit = max(DEV_SHARE, min(draws))
    train = [row for row, draw in zip(rows, draws, strict=True) if draw > limit]
    dev = [row for row, draw in zip(rows, draws, strict=True) if draw <= limit]
    return train, dev


def cut_calibration(train: list[Example], wanted: bool) -> tuple[list[Example], list[Example]]:
    """Split off the groups that certify the vote, if `wanted`. Return the other examples, and those."""
    chosen = {name for name in map(group_of, train) if wanted and _draw("calibration", name) < CALIBRATION_SHARE}
    rest = [row for row in train if group_of(row) not in chosen]
    calibration = sorted((row for row in train if group_of(row) in chosen), key=lambda row: row.id)
    return (rest, calibration) if rest else (train, [])


def _draw(purpose: str, group: str) -> float:
    return hashing.number(purpose, group) / 2**64


def cut_holdout(
    train: Sequence[Example], size: int, merge_repeats: bool
) -> tuple[list[Example], list[Example], list[Example]]:
    """Split training examples by group. Return those left for the pool, the holdout, and all rows of its groups."""
    if merge_repeats:
        # Identical rows may stand in several conversations. The same one is kept, whatever the order of the file.
        examples = list({row: row for row in sorted(train, key=group_of, reverse=True)}.values())
    else:
        examples = number_repeats(train)
    size, holdout, copies = min(size, int(len(examples) * MAX_HOLDOUT_SHARE)), list[Example](), Counter[object]()
    for example in sorted(examples, key=lambda example: (hashing.number("holdout", group_of(example)), example.id)):
        if len(holdout) == size:
            break
        copies[asked := (group_of(example), near_key(example.input))] += 1
        if copies[asked] <= MAX_COPIES:
            holdout.append(example)
    held = set(map(group_of, holdout))
    rest = [example for example in examples if group_of(example) not in held]
    return (rest, holdout, [one for one in examples if group_of(one) in held]) if rest else (examples, [], [])

"""Finds the columns that judge a row's reply or correct it, so that a wrong reply is never learnt."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from epr_assets.data.tables.columns import comparable, listed, words_of
from epr_assets.data.tables.table import Record, Table, as_text
from epr_assets.errors import EprError

REJECTED = "failed or voted down"
GOOD_SHARE = 0.6
"""A number is a good verdict above this share of its scale: 1 of 1, 4 of 5, 7 of 10."""
_SCALES = (1, 5, 10, 100)
_ASSESSMENT = "feedback."
"""Opens the names of the columns that hold MLflow's feedback."""
_GOOD = (
    "true yes y up thumbsup 👍 good pass passed correct right ok success succeeded completed accept accepted approved"
)
_BAD = "false no n down thumbsdown 👎 bad fail failed failure incorrect wrong error incomplete reject rejected"
_WORDS = (
    dict.fromkeys([*_GOOD.split(), "positive", "like", "liked", "helpful", "upvote"], True)
    | dict.fromkeys([*_BAD.split(), "negative", "dislike", "disliked", "unhelpful", "downvote"], False)
    | dict.fromkeys(["", "none", "null", "na", "n/a", "nan", "pending", "neutral", "unknown", "unrated"])
)
_EVIDENT = {
    *"verdict reward feedback thumb thumbs thumbsup upvoted liked helpful correct correctness".split(),
    *"success successful passed accepted approved status".split(),
}
# Under these names, "true" is the bad verdict.
_INVERTED = set("rejected failed thumbsdown downvoted disliked incorrect wrong error".split())
_FAULTS = set("toxic toxicity hallucination hallucinated harmful unsafe pii".split())
_DOUBTFUL = set("label score rating grade stars vote quality good ok valid outcome result".split())


@dataclass(frozen=True)
class Verdicts:
    """The columns of a table that judge or correct its replies."""

    bad: dict[str, set[str]]
    """For each column of verdicts, the values that reject a row."""
    correction: str | None
    """The column whose cell, where it is filled, replaces the reply."""

    @property
    def columns(self) -> list[str]:
        return [*self.bad, *filter(None, [self.correction])]

    def rejects(self, record: Record) -> bool:
        return bool(self.bad) and any(_value(record, column) in values for column, values in self.bad.items())


def find_verdicts(table: Table, names: dict[str, str], evident: bool = True) -> Verdicts:
    """Return the evident verdicts of a table, beside the one named under the role "verdict" in `names`."""
    free = [name for name in table.header if evident and name not in names.values()]
    bad = {}
    for column in [*(name for name in free if _is_evident(table, name)), *filter(None, [names.get("verdict")])]:
        grades = _grades(_values(table, column), column, (1,) if column in free else _SCALES)
        if odd := next((record for record in table.records if _value(record, column) not in grades), None):
            raise EprError(
                f"{odd.place} has the verdict {listed([odd.text(column)])} under {column!r}. Write good or bad, "
                '1 or 0, or nothing. To ignore verdicts, give --verdict "" (in epr.toml, verdict = "").'
            )
        bad[column] = {value for value, good in grades.items() if good is False}
    # Langfuse's datasets keep a withdrawn item as archived. Elsewhere, an archived ticket is as good as any.
    if "expectedOutput" in table.header and "status" in free and "archived" in _values(table, "status"):
        bad.setdefault("status", set()).add("archived")
    return Verdicts(bad, next((name for name in free if corrects(name, names.get("output"))), None))


def corrects(column: str, output: str | None) -> bool:
    """Tell whether a column corrects the output, as `expectedOutput` does `output`. A chat has no output column."""
    stems = ["".join(words_of(output))] if output else ["output", "response", "answer", "reply"]
    names = (prefix + stem for prefix in ("expected", "corrected") for stem in stems)
    return "".join(words_of(column)) in ("correction", *names)


def doubtful_verdicts(table: Table, taken: Collection[str]) -> list[str]:
    """Return the columns that may be verdicts, because their names suggest it and they would reject some rows."""
    named = (name for name in table.header if (_DOUBTFUL | _EVIDENT | _INVERTED).intersection(words_of(name)))
    return [name for name in named if name not in taken and looks_like_verdict(table, name)]


def looks_like_verdict(table: Table, column: str) -> bool:
    """Tell whether a column holds both good and bad verdicts. A label with more than two classes holds none."""
    values = _values(table, column)
    is_class = "label" in words_of(column) and len(values.keys() - {""}) > 2
    return {True, False} <= set(_grades(values, column, _SCALES).values()) and not is_class


def _is_evident(table: Table, column: str) -> bool:
    """Tell whether a column has a verdict's name, and mostly words such as "bad" or the numbers -1, 0 and 1."""
    if (name := _name(column)) not in _EVIDENT | _INVERTED and not column.startswith(_ASSESSMENT):
        return False
    verdicts = odd_words = odd_numbers = 0
    for value, count in _values(table, column).items():
        number = _number(value)
        if value in _WORDS:
            verdicts += 0 if _WORDS[value] is None else count
        elif number is None:
            odd_words += count
        # A reward may be partial, and a status of 0 is a success as often as a failure.
        elif (name == "reward" and abs(number) <= 1) or (name != "status" and number in (-1, 0, 1)):
            verdicts += count
        else:
            odd_numbers += count
    # A stray value, such as a total, is refused by its line. Many other numbers make the column something else.
    return verdicts > max(odd_words, 10 * odd_numbers)


def _grades(values: Collection[str], column: str, scales: Sequence[int]) -> dict[str, bool | None]:
    """Return, for each of a column's values that can be read, whether it is good. None stands for no verdict."""
    numbers = {value: number for value in values if (number := _number(value)) is not None and number <= scales[-1]}
    scale = next(top for top in scales if top >= max(numbers.values(), default=0))
    grades = {value: _WORDS[value] for value in values if value in _WORDS}
    grades |= {value: number > GOOD_SHARE * scale for value, number in numbers.items()}
    if _name(column) in _INVERTED or _FAULTS.intersection(words_of(column)):
        answers = (*numbers, "true", "false", "yes", "no", "y", "n")
        grades |= {value: not grades[value] for value in answers if value in grades}
    return grades


def _values(table: Table, column: str) -> Counter[str]:
    return Counter(_value(record, column) for record in table.records)


def _value(record: Record, column: str) -> str:
    cell = record.cells.get(column)
    return "" if cell is None else _folded(as_text(cell)[:40])


@lru_cache
def _folded(text: str) -> str:
    return re.sub(r"[ _]|-(?=[a-z])", "", comparable(text))


def _number(value: str) -> float | None:
    """Read a number, also with an exponent or a decimal comma."""
    return float(value.replace(",", ".")) if re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", value) else None


def _name(column: str) -> str:
    """Reduce a name such as `is_correct` or `userFeedback` to its core."""
    words = words_of(column.removeprefix(_ASSESSMENT))
    return "".join(word for word in words if word not in ("is", "was", "user", "human"))

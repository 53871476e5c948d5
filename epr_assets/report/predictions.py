"""This packs every prediction into the page, for the reader to browse and search.

Methods answer the same inputs, and their prompts repeat the pool's examples. So the page holds each text, and each line
of a prompt, only once, and refers to it by its number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from epr_assets import hashing
from epr_assets.methods.table import METHODS
from epr_assets.report.entries import Entry, Group
from epr_assets.report.results import VERDICTS_FILE

PROMPT_CHARACTERS = 30_000_000
"""Prompts may take about this much of the page, so that it stays quick to open."""


@dataclass
class Browsed:
    """This is what the page's script is given of one result."""

    key: str
    """This names the result in the page, and stays the same when the report is written again."""
    label: str
    file: str
    """This is the place of its verdicts within the home, for a reader who needs a prompt that was left out."""
    rows: list[tuple[int, int, int, float]] = field(default_factory=list)
    """Each row has the numbers of its input, gold output and prediction, and then its score."""
    too_long: list[int] = field(default_factory=list)
    """These are the positions of the rows whose input did not fit the prompt."""
    prompts: list[list[int]] = field(default_factory=list)
    """Each prompt is the numbers of its lines. Those of the last rows are missing where the page ran out of room."""


class Predictions:
    """This holds the predictions of all results, and knows which result the page opens on."""

    def __init__(self, groups: Sequence[Group], served: Mapping[str, str]) -> None:
        self.results = {entry: _browsed(entry, group) for group in groups for entry in group.entries}
        self.opening = _opening(list(self.results), served)
        self.texts: dict[str, int] = {}
        self.lines: dict[str, int] = {}
        self._room = PROMPT_CHARACTERS
        for entry in sorted(self.results, key=lambda entry: (entry is self.opening, entry.created), reverse=True):
            self._add_rows(entry)
            self._add_prompts(entry)

    def _add_rows(self, entry: Entry) -> None:
        def number(text: str) -> int:
            return self.texts.setdefault(text, len(self.texts))

        browsed = self.results[entry]
        for row in entry.result.verdicts("input", "gold", "prediction", "score"):
            browsed.rows.append((number(row["input"]), number(row["gold"]), number(row["prediction"]), row["score"]))
        browsed.too_long = entry.too_long

    def _add_prompts(self, entry: Entry) -> None:
        for verdict in entry.result.verdicts("prompt") if self._room > 0 else ():
            lines = verdict["prompt"].split("\n")
            self._room -= sum(len(line) + 3 for line in set(lines) if line not in self.lines)
            self._room -= len(lines) * len(f"{len(self.lines)},")
            if self._room < 0:
                return
            self.results[entry].prompts.append([self.lines.setdefault(line, len(self.lines)) for line in lines])


def _browsed(entry: Entry, group: Group) -> Browsed:
    method = METHODS[entry.method].label if entry.method in METHODS else entry.method
    parts = (method, f"{entry.date} UTC", group.title, f"n = {entry.row['n']:,}", group.variant_of(entry))
    file = "/".join((*entry.result.artifact.path.parts[-4:], VERDICTS_FILE))
    return Browsed(hashing.fingerprint(file, entry.row["lm"]), " · ".join(filter(None, parts)), file)


def _opening(entries: Sequence[Entry], served: Mapping[str, str]) -> Entry | None:
    """Choose the newest result of the method that is served for the latest dataset, or else of any usable method."""
    newest = sorted(entries, key=lambda entry: entry.created, reverse=True)
    if not newest:
        return None
    dataset = newest[0].row["dataset"]
    champions = [entry for entry in newest if (entry.row["dataset"], entry.method) == (dataset, served.get(dataset))]
    usable = [entry for entry in newest if entry.method != "random" and not entry.oracle]
    return (champions or usable or newest)[0]

"""Packs every prediction into the page, for the reader to browse and search.

Methods answer the same inputs, and their prompts repeat the pool's examples. So the page holds each text, and each line
of a prompt, only once, and refers to it by its number.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from epr_assets import hashing
from epr_assets.report.contents import Entry, Table
from epr_assets.report.findings import CAUSES
from epr_assets.report.results import VERDICTS_FILE

PROMPT_CHARACTERS = 30_000_000
"""Prompts may take about this much of the page, so that it stays quick to open."""


class Predictions:
    """The predictions of all results, as the page's script reads them."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.texts: dict[str, int] = {}
        self.lines: dict[str, int] = {}
        self._room = PROMPT_CHARACTERS
        newest = sorted((one for table in tables for one in table.entries), key=lambda one: one.result.created)[::-1]
        self.opening = min(newest, key=lambda entry: _interest(entry, newest[0]), default=None)
        self.packed = {entry: self._pack(entry) for entry in sorted(newest, key=lambda one: one is not self.opening)}

    def _pack(self, entry: Entry) -> dict[str, Any]:
        """Each row has a score, and then the numbers of its input, gold, prediction, cause and tools."""
        result, rows, prompts = entry.result, [], []
        for verdict in result.verdicts():
            cause = CAUSES[entry.causes[verdict["id"]]][0] if verdict["id"] in entry.causes else ""
            texts = (verdict["input"], verdict["gold"], verdict["prediction"], cause, verdict.get("tools") or "")
            rows.append([verdict["score"], *(self.texts.setdefault(text, len(self.texts)) for text in texts)])
            lines = _hits(verdict) if result.kind.looks_up else verdict["prompt"].split("\n")
            self._room -= sum(len(line) + 3 for line in set(lines) if line not in self.lines)
            self._room -= len(lines) * len(f"{len(self.lines)},")
            if self._room >= 0:
                prompts.append([self.lines.setdefault(line, len(self.lines)) for line in lines])
        file = "/".join((*result.artifact.path.parts[-4:], VERDICTS_FILE))
        about = {"rows": rows, "prompts": len(prompts), "file": file, "lookup": result.kind.looks_up}
        return {"key": hashing.fingerprint(file, result.row["lm"]), "about": about, "prompts": prompts}


def _hits(verdict: Mapping[str, Any]) -> list[str]:
    return list(map(" → ".join, zip(verdict["hit_inputs"], verdict["hit_outputs"], strict=True)))


def _interest(entry: Entry, newest: Entry) -> tuple[bool, bool]:
    """The page opens on the latest dataset's champion, or else on the newest result that is worth using."""
    is_served = bool(entry.served) and entry.result.row["dataset"] == newest.result.row["dataset"]
    return not is_served, entry.result.method == "random" or entry.result.kind.oracle

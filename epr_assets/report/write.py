"""Writes the report: one HTML file that needs no network, and the results as CSV."""

import base64
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from epr_assets import evaluation, files, hashing
from epr_assets.errors import explaining_storage_faults
from epr_assets.home import Home, locked
from epr_assets.methods.table import METHODS
from epr_assets.report import findings
from epr_assets.report.advice import Advice, advise
from epr_assets.report.conditions import SHOTS, Conditions, conflicts, spelled_out
from epr_assets.report.contents import SHOWN, Champion, Entry, Table, collect, mark_served
from epr_assets.report.results import VERDICTS_FILE, Result, by_lm, hit_lines, is_sweep, results_of
from epr_assets.report.tables import details, write_csv
from epr_assets.store import MANIFEST, Artifact, Store, png_uri

PAGE = "report.html"
PROMPT_CHARACTERS = 30_000_000
"""Prompts may take about this much of the page, so that it stays quick to open."""
_CODE = Path(__file__).parent

Commands = dict[str, dict[str, list[str]]]
"""By dataset, the evaluations of its last `plain` run, and of a later `other` one, such as one with overrides."""


def write_report(
    home: Home,
    champions: Mapping[str, Champion] = {},
    command: Sequence[Artifact] = (),
    plain: bool = True,
    warn: Callable[[Sequence[Artifact]], Sequence[str]] = lambda _: (),
) -> str:
    """Bring the report up to date, and return its fingerprint.

    The advice follows `command`, the evaluations of one dataset that were just asked for. `warn` returns the warnings
    on the assets that an evaluation was made from.
    """
    store = Store(home.artifacts)
    with explaining_storage_faults("the report"), locked(home.lock("report"), "another run's report"):
        before = _manifest(home)
        commands: Commands = before.get("commands", {})
        if command:
            dataset, asked = command[0].manifest.dataset, sorted(one.manifest.fingerprint for one in command)
            commands[dataset] = {"plain": asked} if plain else commands.get(dataset, {}) | {"other": asked}
        stamps = {folder.name: _stamp(store, folder.name) for folder in home.artifacts.glob("*")}
        fingerprint = hashing.fingerprint(stamps, commands, {name: asdict(one) for name, one in champions.items()})
        if before.get("fingerprint") != fingerprint or files.first_damaged(home.report, before["checksums"]):
            tables = collect(store)
            for entry in (entry for table in tables for entry in table.entries):
                entry.warnings += warn(entry.lineage)
            for dataset, champion in champions.items():
                own = [table for table in tables if table.fullest.row["dataset"] == dataset]
                mark_served(champion, own, commands.get(dataset, {}).get("plain", ()))
            with files.replacing(home.report) as draft:
                draft.mkdir()
                (draft / PAGE).write_text(_render(store, tables, commands, champions), encoding="utf-8")
                write_csv(draft / "results.csv", [row for table in tables for row in table.spreadsheet_rows()])
                versions = {dataset: champion.version for dataset, champion in champions.items()}
                made = {"fingerprint": fingerprint, "stamps": stamps, "commands": commands, "champions": versions}
                files.write_json(draft / MANIFEST, made | {"checksums": files.checksums(draft)})
        return fingerprint


def report_is_current(home: Home, dataset: str, evaluations: Collection[str] = (), champion: int | None = None) -> bool:
    """Tell whether the report shows all that is stored of a dataset, and has advice from the given evaluations.

    `evaluations` are fingerprints. `champion` is the version that is served now, if known. No artifact is opened.
    """
    made = _manifest(home)
    if champion and made.get("champions", {}).get(dataset, champion) != champion:
        return False
    advised = {one for asked in made.get("commands", {}).get(dataset, {}).values() for one in asked}
    return made.get("stamps", {}).get(dataset) == _stamp(Store(home.artifacts), dataset) and advised >= set(evaluations)


def _manifest(home: Home) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(files.read_json(home.report / MANIFEST))
    return {}


def _stamp(store: Store, dataset: str) -> str:
    """Hash what the page is made from. An artifact that is computed again keeps its name, but not its time."""
    folders = (found for name in SHOWN for found in store.folders(dataset, f"*/{name}") if found.name[0] != ".")
    return hashing.fingerprint(
        sorted((found.name, found.stat().st_mtime_ns) for found in folders), _code_version(_CODE)
    )


@cache
def _code_version(code: Path) -> str:
    sources = [
        *sorted(code.glob("*.py")),
        *sorted(code.glob("page/*.*")),
        Path(evaluation.__path__[0], "statistics.py"),
    ]
    methods = [(method.name, method.label, method.description) for method in METHODS.values()]
    return hashing.fingerprint([hashing.file_digest(source) for source in sources], methods)


def _advice(store: Store, dataset: str, asked: Mapping[str, list[str]]) -> list[tuple[Advice, str]]:
    """Return the advice of each of a dataset's commands, with a note on which command that was."""
    stored = [one for one in store.stored(dataset, "*/evaluation") if one.is_whole()]

    def results(kind: str) -> list[Result]:
        return [result for one in stored if one.path.name in asked.get(kind, ()) for result in results_of(one)]

    def conditions(kind: str) -> Conditions:
        return {name: value for result in results(kind) for name, value in result.conditions.items()}

    notes = {"plain": "The last plain run, with the settings of epr.toml:"}
    if asked.get("other") != asked.get("plain"):
        ours = conditions("other")
        changed = spelled_out(ours, [name for name in conflicts(ours, conditions("plain")) if name != SHOTS])
        notes["other"] = f"The last command, with {changed or 'settings, methods or counts of its own'}:"
    return [(advice, note) for kind, note in notes.items() for advice in map(advise, by_lm(results(kind))) if advice]


def _render(store: Store, tables: Sequence[Table], commands: Commands, champions: Mapping[str, Champion]) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(_CODE / "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"percent": lambda value: f"{value * 100:.1f}", "thousands": "{:,}".format, "png": png_uri}
    environment.globals |= {"findings": findings, "details": details, "is_sweep": is_sweep, "plot": _tokens_plot}
    datasets = dict.fromkeys(table.fullest.row["dataset"] for table in tables)
    return environment.get_template("page.html").render(
        tables=tables,
        advised=[advice for name in datasets for advice in _advice(store, name, commands.get(name, {}))],
        champions=champions,
        predictions=Predictions(tables),
    )


def _tokens_plot(table: Table, advised: Sequence[tuple[Advice, str]]) -> str:
    from epr_assets.report.plots import plot_tokens

    image = io.BytesIO()
    plot_tokens(table.newest, [advice.pick for advice, _ in advised if advice.pick], image)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


class Predictions:
    """The predictions of all results, as the page's script reads them.

    Methods answer the same inputs, and their prompts repeat the pool's examples. So the page holds each text, and each
    line of a prompt, only once, and refers to it by its number.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self.texts: dict[str, int] = {}
        self.lines: dict[str, int] = {}
        self._room = PROMPT_CHARACTERS
        newest = sorted((one for table in tables for one in table.entries), key=lambda one: one.result.created)[::-1]
        self.opening = min(newest, key=lambda entry: _interest(entry, newest[0]), default=None)
        self.packed = {entry: self._pack(entry) for entry in sorted(newest, key=lambda one: one is not self.opening)}

    def _pack(self, entry: Entry) -> dict[str, Any]:
        """Each row has a score, and then the numbers of its input, gold, prediction, cause and tools."""
        result = entry.result
        rows, prompts = [], []
        for verdict in result.verdicts():
            cause = findings.CAUSES[entry.causes[verdict["id"]]][0] if verdict["id"] in entry.causes else ""
            texts = (verdict["input"], verdict["gold"], verdict["prediction"], cause, verdict.get("tools") or "")
            rows.append([verdict["score"], *(self.texts.setdefault(text, len(self.texts)) for text in texts)])
            lines = hit_lines(verdict) if result.kind.looks_up else verdict["prompt"].split("\n")
            self._room -= sum(len(line) + 3 for line in set(lines) if line not in self.lines)
            self._room -= len(lines) * len(f"{len(self.lines)},")
            if self._room >= 0:
                prompts.append([self.lines.setdefault(line, len(self.lines)) for line in lines])
        file = "/".join((*result.artifact.path.parts[-4:], VERDICTS_FILE))
        about = {"rows": rows, "prompts": len(prompts), "file": file, "lookup": result.kind.looks_up}
        return {"key": hashing.fingerprint(file, result.row["lm"]), "about": about, "prompts": prompts}


def _interest(entry: Entry, newest: Entry) -> tuple[bool, bool]:
    """The page opens on the latest dataset's champion, or else on the newest result that is worth using."""
    is_served = bool(entry.served) and entry.result.row["dataset"] == newest.result.row["dataset"]
    return not is_served, entry.result.method == "random" or entry.result.kind.oracle

"""Writing the report: one HTML file that needs no network, and the results as CSV."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from epr_assets import files, hashing
from epr_assets.data.tables.write import write_csv
from epr_assets.errors import explaining_storage_faults
from epr_assets.home import Home
from epr_assets.locks import locked
from epr_assets.methods.table import METHODS
from epr_assets.report import published
from epr_assets.report.contents import Entry, Group, collect, shown_artifacts
from epr_assets.store.store import MANIFEST, Store, png_uri

PAGE = "report.html"
_PAGE_TEMPLATE = Path(__file__).with_name("page.html")

_BROWSED_EACH = 300
_BROWSED_CHARACTERS = 20_000_000
"""The browser of predictions shares this among all results, so that the page stays quick to open."""


def write_report(home: Home) -> str:
    """Bring the report up to date. It returns the report's fingerprint."""
    store = Store(home.artifacts)
    with explaining_storage_faults("the report"), locked(home.lock("report"), "another run's report"):
        shown = [(artifact.manifest.fingerprint, artifact.manifest.created) for artifact in shown_artifacts(store)]
        fingerprint = hashing.fingerprint(shown, hashing.file_digest(_PAGE_TEMPLATE))
        if not _is_current(home.report, fingerprint):
            with files.replacing(home.report) as draft:
                draft.mkdir()
                groups = collect(store)
                (draft / PAGE).write_text(_render(groups), encoding="utf-8")
                _write_results(draft / "results.csv", groups)
                files.write_json(draft / MANIFEST, {"fingerprint": fingerprint, "checksums": files.checksums(draft)})
        return fingerprint


def _is_current(folder: Path, fingerprint: str) -> bool:
    with suppress(OSError, ValueError):
        manifest = files.read_json(folder / MANIFEST)
        return manifest["fingerprint"] == fingerprint and not files.first_damaged(folder, manifest["checksums"])
    return False


def _render(groups: list[Group]) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda value: f"{value * 100:.1f}"
    environment.filters["png"] = png_uri
    entries = [entry for group in groups for entry in group.entries]
    browsed = [_browsed(entry, _BROWSED_CHARACTERS // len(entries)) for entry in entries]
    page = environment.from_string(_PAGE_TEMPLATE.read_text(encoding="utf-8"))
    return page.render(groups=groups, browsed=browsed, methods=METHODS, published=published)


def _browsed(entry: Entry, characters: int) -> dict[str, Any]:
    rows = []
    for verdict in entry.result.verdicts("input", "gold", "prediction", "score", "prompt")[:_BROWSED_EACH]:
        if (characters := characters - len(str(verdict))) < 0:
            break
        rows.append(verdict)
    row, method = entry.row, METHODS[entry.row["method"]].label
    parts = (row["dataset"], row["split"], method, f"n = {row['n']}", f"{row['max_examples']}-shot", row["lm"])
    return {"name": " · ".join(filter(None, (*parts, entry.variant))), "n": row["n"], "rows": rows}


def _write_results(path: Path, groups: list[Group]) -> None:
    rows = [
        entry.row
        | {
            "oracle": entry.oracle,
            "difference_to_bm25": entry.against_baseline and entry.against_baseline.difference,
            "p": entry.against_baseline and entry.against_baseline.p,
            "variant": entry.variant,
            "pool": entry.result.artifact.summary.values["pool"],
            "answered": entry.result.artifact.summary.values["answered"],
        }
        for group in groups
        for entry in group.entries
    ]
    write_csv(path, list(rows[0]) if rows else [], [list(row.values()) for row in rows])

"""This writes the report: one HTML file that needs no network, and the results as CSV."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from epr_assets import files, hashing
from epr_assets.errors import explaining_storage_faults
from epr_assets.evaluation import statistics
from epr_assets.home import Home, locked
from epr_assets.methods.table import METHODS
from epr_assets.report import published
from epr_assets.report.contents import advised, collect, shown_artifacts
from epr_assets.report.entries import Group, is_oracle
from epr_assets.report.predictions import Predictions
from epr_assets.report.spreadsheet import write_results
from epr_assets.store import MANIFEST, Store, png_uri

PAGE = "report.html"
_CODE = Path(__file__).parent
_TEMPLATES = _CODE / "page"


def write_report(home: Home, served: Mapping[str, str] = {}) -> str:
    """Bring the report up to date, and return its fingerprint.

    For each dataset that has a champion, `served` names the method that the champion serves.
    """
    store = Store(home.artifacts)
    with explaining_storage_faults("the report"), locked(home.lock("report"), "another run's report"):
        shown = [(artifact.manifest.fingerprint, artifact.manifest.created) for artifact in shown_artifacts(store)]
        fingerprint = hashing.fingerprint(shown, dict(served), _code_version())
        if not _is_current(home.report, fingerprint):
            with files.replacing(home.report) as draft:
                draft.mkdir()
                groups = collect(store)
                (draft / PAGE).write_text(_render(groups, served), encoding="utf-8")
                write_results(draft / "results.csv", groups)
                files.write_json(draft / MANIFEST, {"fingerprint": fingerprint, "checksums": files.checksums(draft)})
        return fingerprint


def _code_version() -> str:
    """Hash the code, the templates and the table of methods, since a change to any of them can change the report."""
    sources = [*sorted(_CODE.glob("*.py")), *sorted(_TEMPLATES.glob("*.*")), Path(statistics.__file__)]
    methods = [(method.name, method.label, method.description, method.oracle) for method in METHODS.values()]
    return hashing.fingerprint([hashing.file_digest(source) for source in sources], methods)


def _is_current(folder: Path, fingerprint: str) -> bool:
    with suppress(OSError, ValueError):
        manifest = files.read_json(folder / MANIFEST)
        return manifest["fingerprint"] == fingerprint and not files.first_damaged(folder, manifest["checksums"])
    return False


def _render(groups: Sequence[Group], served: Mapping[str, str]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"percent": lambda value: f"{value * 100:.1f}", "thousands": "{:,}".format, "png": png_uri}
    environment.filters["tokens_plot"] = _tokens_plot
    return environment.get_template("page.html").render(
        groups=groups,
        advised=advised(groups),
        served=served,
        predictions=Predictions(groups, served),
        published=published,
        is_oracle=is_oracle,
    )


def _tokens_plot(group: Group) -> str:
    from epr_assets.report.plots import plot_tokens

    image = io.BytesIO()
    plot_tokens(group.newest, group.advice.chosen if group.advice else None, image)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

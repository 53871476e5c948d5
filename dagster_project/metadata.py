"""An artifact's summary, as Dagster shows them."""

from typing import Any

import dagster as dg

from epr_assets.store.store import Artifact, png_uri


def show(artifact: Artifact) -> dict[str, Any]:
    summary = artifact.summary
    # Tables, not Markdown, so that text from the data stays text.
    tables = {name: _table(rows) for name, rows in summary.tables.items() if rows}
    plots = {plot.stem: dg.MetadataValue.md(f"![{plot.stem}]({png_uri(plot)})") for plot in artifact.plots}
    stored = {"seconds": artifact.manifest.seconds, "path": dg.MetadataValue.path(artifact.path)}
    return {**summary.values, **tables, **plots, **stored}


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    names = list(dict.fromkeys(name for row in rows for name in row))
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)[:1000]

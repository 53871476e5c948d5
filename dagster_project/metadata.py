"""What Dagster shows of a materialization: the artifact's summary, its plots, and the schema of its table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from epr_assets.pipeline.evaluation import Evaluation
from epr_assets.report.results import Result, token_metrics
from epr_assets.report.tables import table_rows
from epr_assets.store import SAMPLE_ROWS, Artifact, png_uri
from epr_assets.tracking.registry import Registry

_TABLES_OF_FIGURES = ("results", "holdout", "copying", "lms", "weights")
"""The tables of a summary that quote no example."""


def describe(artifact: Artifact, with_rows: bool) -> dict[str, Any]:
    """`with_rows` adds sample rows. A purge keeps Dagster's history, so that must never hold a user's rows."""
    summary = artifact.summary
    values = _accuracy(artifact) if isinstance(artifact, Evaluation) and artifact.results else summary.values
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in values.items()}
    shown = summary.tables if with_rows else _TABLES_OF_FIGURES
    tables = {name: table(rows) for name, rows in summary.tables.items() if rows and name in shown}
    plots = {plot.stem: dg.MetadataValue.md(f"![{plot.stem}]({png_uri(plot)})") for plot in artifact.plots}
    file = artifact.path / str(artifact.table)
    stored = {"seconds": artifact.manifest.seconds, "path": dg.MetadataValue.path(artifact.path)}
    return {**rounded, **tables, **plots, **(_parquet(file, with_rows) if file.is_file() else {}), **stored}


def describe_report(results: Sequence[Result], links: Mapping[str, str | None], page: Path) -> dict[str, Any]:
    methods = {"methods": table(table_rows(results))} if results else {}
    urls = {name: dg.MetadataValue.url(url) for name, url in links.items() if url}
    return {**methods, **urls, "path": dg.MetadataValue.path(page)}


def describe_serving(registry: Registry) -> dict[str, Any]:
    """The alias may have been moved since the last decision, so the champion is looked up each time."""
    if not (champion := registry.champion()):
        return {}
    suggested = registry.tags(champion).get("suggested_min_score")
    threshold = {"suggested_min_score": float(suggested)} if suggested else {}
    return {"champion": champion, "champion_method": registry.method(champion)} | threshold


def table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """A table and not Markdown, so that text from the data stays text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _accuracy(evaluation: Evaluation) -> dict[str, Any]:
    """The first LM's figure always has the same name, so that Dagster plots it over time. `results` has each LM's."""
    row, values = evaluation.results[0].row, evaluation.summary.values
    figures = {"accuracy": row["value"], "accuracy_low": row["low"], "accuracy_high": row["high"]}
    figures |= token_metrics(evaluation)
    about = {name: values[name] for name in ("pool", "answered", "inputs_too_long") if name in values}
    return figures | {name: row[name] for name in ("n", "metric", "lm")} | about


def _parquet(path: Path, with_rows: bool) -> dict[str, Any]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        columns = [dg.TableColumn(field.name, str(field.type)) for field in file.schema_arrow]
        shape = {"dagster/column_schema": dg.TableSchema(columns), "dagster/row_count": file.metadata.num_rows}
        first = next(file.iter_batches(SAMPLE_ROWS), None) if with_rows else None
        return shape | ({"first_rows": table(first.to_pylist())} if first else {})


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))[:300]
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)[:1000]

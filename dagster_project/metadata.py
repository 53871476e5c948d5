"""Dagster shows an artifact's summary, the schema and first rows of its table, and its plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from epr_assets.pipeline.evaluation import Evaluation
from epr_assets.report.results import token_metrics
from epr_assets.store import SAMPLE_ROWS, Artifact, png_uri
from epr_assets.tracking.registry import Registry


def describe(artifact: Artifact) -> dict[str, Any]:
    summary = artifact.summary
    values = _accuracy(artifact) if isinstance(artifact, Evaluation) and artifact.results else summary.values
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in values.items()}
    tables = {name: table(rows) for name, rows in summary.tables.items() if rows}
    plots = {plot.stem: dg.MetadataValue.md(f"![{plot.stem}]({png_uri(plot)})") for plot in artifact.plots}
    file = artifact.path / str(artifact.table)
    stored = {"seconds": artifact.manifest.seconds, "path": dg.MetadataValue.path(artifact.path)}
    return {**rounded, **tables, **plots, **(_parquet(file) if file.is_file() else {}), **stored}


def describe_serving(registry: Registry) -> dict[str, Any]:
    """The alias may have been moved since the last decision, so the champion is looked up each time."""
    if not (champion := registry.champion()):
        return {}
    suggested = registry.tags(champion).get("suggested_min_score")
    threshold = {"suggested_min_score": float(suggested)} if suggested else {}
    return {"champion": champion, "champion_method": registry.method(champion)} | threshold


def table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    """This makes a table and not Markdown, so that text from the data stays text."""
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


def _parquet(path: Path) -> dict[str, Any]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        columns = [dg.TableColumn(field.name, str(field.type)) for field in file.schema_arrow]
        return {
            "dagster/column_schema": dg.TableSchema(columns),
            "dagster/row_count": file.metadata.num_rows,
            "first_rows": table(next((batch.to_pylist() for batch in file.iter_batches(SAMPLE_ROWS)), [])),
        }


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))[:300]
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)[:1000]

"""Loads a dataset's sources into one table, and lists the adapters of the producers that need one.

An adapter takes a table and returns it unchanged unless it is in its producer's format. Otherwise it returns rows with
the request under `input` and the reply under `output`. Producers that already write a chat, or a request and a reply,
into columns need no adapter: `shapes` finds those by their content.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from epr_assets.data.logs import batch, mlflow, opentelemetry
from epr_assets.data.tables.columns import Column
from epr_assets.data.tables.read import load_table
from epr_assets.data.tables.table import Table, check_size
from epr_assets.errors import EprError

ADAPTERS: dict[str, Callable[[Table], Table]] = {
    "MLflow's traces": mlflow.adapt,
    "OpenTelemetry's spans": opentelemetry.adapt,
}


def load_sources(sources: Sequence[Path | str], columns: Sequence[Column], connect: mlflow.Connect) -> Table:
    """Read files and `mlflow:EXPERIMENT`s as one table, with the rows of each after those of the one before."""
    parts = [load_table(one, columns) if isinstance(one, Path) else mlflow.load_traces(one, connect) for one in sources]
    for producer, adapt in ADAPTERS.items():
        parts = [_adapted(part, producer, adapt) for part in parts]
    return _adapted(parts[0] if len(parts) == 1 else _joined(parts), "OpenAI's Batch API", batch.join)


def _adapted(table: Table, producer: str, adapt: Callable[[Table], Table]) -> Table:
    try:
        return adapt(table)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise EprError(f"{table.name} looks like {producer}, but not all of it is. Export it again.") from error


def _joined(parts: Sequence[Table]) -> Table:
    records = [record for part in parts for record in part.records]
    check_size(rows=len(records))
    header = list(dict.fromkeys(name for part in parts for name in part.header))
    left_out = sum((Counter(part.left_out) for part in parts), Counter[str]())
    name = " and ".join(part.name for part in parts)
    padded = any(part.pads_with_nulls for part in parts)
    return Table(name, header, records, left_out, parts[0].header_doubt, padded)

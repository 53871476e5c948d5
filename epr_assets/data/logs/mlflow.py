"""MLflow's traces: from a tracking server, as saved `Trace` objects, or as the table of `mlflow.search_traces()`.

A trace's root span gives the request and the reply. Each feedback becomes a column `feedback.NAME`, which is read as
a verdict, and an expected response becomes the column `correction`.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from epr_assets import hashing
from epr_assets.data.logs.shapes import is_known, parsed, unknown_shape
from epr_assets.data.tables.columns import OUTPUT_ALIASES, words_of
from epr_assets.data.tables.table import Record, Table, as_text, check_size
from epr_assets.errors import EprError, unknown

PREFIX = "mlflow:"
PAGE_SIZE = 500
_CORRECTING_WORDS = {"response", "output", "answer", "reply", "correction", "truth"}

Connect = Callable[[], AbstractContextManager[Any]]
"""Opens an `MlflowClient`, and explains its faults."""


def load_traces(source: str, connect: Connect) -> Table:
    """Read the traces of `mlflow:EXPERIMENT`. They are numbered from the oldest, so new ones renumber none."""
    records = []
    for number, trace in enumerate(_traces(source, connect, with_spans=True), 1):
        check_size(rows=number)
        cells = trace.to_dict()
        # Inner spans repeat the whole conversation at each step of an agent.
        cells["data"] = {"spans": [_root(cells["data"])]}
        records.append(Record(number, cells, f"{source}: trace"))
    if not records:
        raise EprError(f"{source} has no traces. Log some, or point MLFLOW_TRACKING_URI to the MLflow that has them.")
    return Table(source, ["info", "data"], records, {})


def traces_stamp(source: str, connect: Connect) -> str:
    """Return a hash that changes when a trace is added, deleted or assessed, without fetching any span."""
    return hashing.fingerprint([hashing.fingerprint(one.info.to_dict()) for one in _traces(source, connect, False)])


def _traces(source: str, connect: Connect, with_spans: bool) -> Iterator[Any]:
    name, token = source.removeprefix(PREFIX), None
    with connect() as client:
        named = client.get_experiment_by_name(name)
        experiments = {one.name: one.experiment_id for one in ([named] if named else client.search_experiments())}
        if name not in (*experiments, *experiments.values()):
            raise unknown("MLflow experiment", name, experiments, "If another MLflow has it, set MLFLOW_TRACKING_URI.")
        while True:
            page = client.search_traces(
                locations=[experiments.get(name, name)],
                max_results=PAGE_SIZE,
                order_by=["timestamp_ms ASC"],
                page_token=token,
                include_spans=with_spans,
            )
            yield from page
            if not (token := page.token):
                return


def adapt(table: Table) -> Table:
    """Give each trace a row with its request, its reply, its assessments and its tags."""
    header = set(table.header)
    first = parsed(table.records[0].cells.get("info"))
    saved = {"info", "data"} <= header and isinstance(first, dict) and bool({"trace_id", "request_id"} & first.keys())
    if not saved and not {"trace_id", "request", "response", "assessments"} <= header:
        return table
    records = [record._replace(cells=_row(record)) for record in table.records]
    return replace(table, header=list(dict.fromkeys(key for one in records for key in one.cells)), records=records)


def _row(record: Record) -> dict[str, Any]:
    trace = {key: parsed(value) for key, value in record.cells.items()}
    if "data" in trace:
        attributes = _root(trace["data"]).get("attributes", {})
        request, reply = (_decoded(attributes.get(f"mlflow.span{side}")) for side in ("Inputs", "Outputs"))
        trace = trace["info"] | {"request": request, "response": reply}
    labels = (trace.get("trace_metadata") or {}) | (trace.get("tags") or {})
    row = {key: value for key, value in labels.items() if not key.startswith("mlflow.") or key.endswith("trace.user")}
    row |= {"input": _turns(trace.get("request"), "user"), "output": _turns(trace.get("response"), "assistant")}
    row["status"] = "failed" if str(trace.get("state")).endswith("ERROR") else "ok"
    if isinstance(trace.get("assessments"), str) and trace["assessments"].strip():
        raise EprError(f"{record.place}: the assessments are not JSON. Save the traces with to_json(lines=True).")
    valid = (one for one in trace.get("assessments") or () if one.get("valid") is not False)
    # Of several under one name the last counts, and a person's comes after a judge's.
    for one in sorted(valid, key=lambda one: ("HUMAN" in str(one.get("source")), str(one.get("create_time")))):
        name = one.get("assessment_name") or one.get("name", "")
        if expectation := one.get("expectation"):
            value = expectation.get("value", _decoded(expectation.get("serialized_value", {}).get("value")))
            row["correction" if _CORRECTING_WORDS.intersection(words_of(name)) else f"expectation.{name}"] = value
        elif feedback := one.get("feedback"):
            row[f"feedback.{name}"] = feedback.get("value")
    return row


def _root(data: dict[str, Any]) -> dict[str, Any]:
    roots = (span for span in data.get("spans") or () if not (span.get("parent_span_id") or span.get("parent_id")))
    return next(roots, {})


def _decoded(value: object) -> Any:
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _turns(value: Any, role: str) -> Any:
    """Return a traced function's arguments or result as turns. A single argument stands without its name."""
    if value in (None, {}):
        return None
    if is_known(value) or unknown_shape(value):
        return value
    if isinstance(value, dict) and len(value) == 1 and (role == "user" or value.keys() <= {*OUTPUT_ALIASES, "result"}):
        return _turns(next(iter(value.values())), role)
    return [{"role": role, "content": as_text(value)}]

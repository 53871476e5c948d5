"""OpenTelemetry's spans of LM calls: as flat rows, as rows with `attributes`, or as OTLP's `resourceSpans`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from epr_assets.data.logs.shapes import parsed
from epr_assets.data.tables.table import Table

_MESSAGES = "gen_ai.input.messages"
_COLUMNS = {
    _MESSAGES: "input",
    "gen_ai.output.messages": "output",
    "gen_ai.system_instructions": "system",
    "gen_ai.tool.definitions": "tools",
}


def adapt(table: Table) -> Table:
    """Give each span that holds messages a row, with its attributes as the columns."""
    holders = {"attributes", "resourceSpans"}.intersection(table.header)
    held = (str(record.cells.get(name)) for name in holders for record in table.records)
    if _MESSAGES not in table.header and not any(_MESSAGES in cell for cell in held):
        return table
    spans = [(record, span) for record in table.records for span in _spans(record.cells)]
    records = [record._replace(cells=_row(span)) for record, span in spans if span.get(_MESSAGES)]
    header = list(dict.fromkeys(["input", "output", *(key for record in records for key in record.cells)]))
    left_out = {**table.left_out, "spans with no messages": len(spans) - len(records)}
    return replace(table, header=header, records=records, left_out=left_out)


def _row(span: dict[str, Any]) -> dict[str, Any]:
    row = {_COLUMNS.get(key, key): value for key, value in span.items()}
    # Each output message is a choice of its own, and the first counts.
    if isinstance(choices := parsed(row.get("output")), list):
        row["output"] = choices[:1]
    return row


def _spans(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the attributes of each span in a row of the file."""
    if "resourceSpans" not in row:
        attributes = _plain(parsed(row.get("attributes")))
        others = {key: value for key, value in row.items() if key != "attributes"}
        yield others | attributes if isinstance(attributes, dict) else others
    for resource in parsed(row.get("resourceSpans")) or ():
        for scope in resource.get("scopeSpans", ()):
            yield from (_plain(span.get("attributes")) or {} for span in scope.get("spans", ()))


def _plain(value: Any) -> Any:
    """Undo OTLP's encoding, which writes an object as a list of keys and values, and wraps each value in its type."""
    match value:
        case [{"key": _, "value": _}, *_]:
            return {str(item["key"]): _plain(item.get("value")) for item in value}
        case {"arrayValue": inner}:
            return [_plain(item) for item in inner.get("values", ())]
        case {"kvlistValue": inner}:
            return _plain(inner.get("values")) or {}
        case {"stringValue": inner} | {"boolValue": inner} | {"doubleValue": inner}:
            return inner
        case {"intValue": inner}:
            return int(inner)
    return value

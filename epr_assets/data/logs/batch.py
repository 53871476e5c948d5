"""OpenAI's Batch API keeps requests in one file and replies in another. They are joined on `custom_id`."""

from collections import Counter
from dataclasses import replace

from epr_assets.data.tables.table import Record, Table
from epr_assets.errors import EprError


def adapt(table: Table) -> Table:
    """Join the requests and replies among a table's rows, which may come from either file first."""
    if "custom_id" not in table.header:
        return table
    requests = [
        record for record in table.records if "url" in record.cells and isinstance(record.cells.get("body"), dict)
    ]
    replies = [record for record in table.records if _is_reply(record)]
    if not requests and not replies:
        return table
    if not requests or not replies:
        held, missing = ("requests", "output") if requests else ("replies", "input")
        raise EprError(
            f"{table.name} holds only the {held} of an OpenAI batch. Give the batch's {missing} file too, as in "
            "`epr add NAME input.jsonl output.jsonl` (in epr.toml, a list of both)."
        )
    if len(ids := Counter(record.text("custom_id") for record in requests)) < len(requests):
        raise EprError(
            f"{table.name}: several requests have the custom_id {ids.most_common(1)[0][0]!r}. Add one batch."
        )
    answered = {record.text("custom_id"): record.cells["response"]["body"] for record in replies if _succeeded(record)}
    failed = {record.text("custom_id") for record in replies} - answered.keys()
    records = []
    for record in requests:
        if (custom_id := record.text("custom_id")) not in failed:
            cells = {"custom_id": custom_id, "input": record.cells["body"], "output": answered.get(custom_id)}
            records.append(record._replace(cells=cells))
    left_out = {"failed": len(requests) - len(records), "with no request": len(answered.keys() - ids.keys())}
    return replace(
        table, header=["custom_id", "input", "output"], records=records, left_out={**table.left_out, **left_out}
    )


def _is_reply(record: Record) -> bool:
    match record.cells:
        case {"response": {"status_code": _}} | {"response": None, "error": dict()}:
            return True
    return False


def _succeeded(record: Record) -> bool:
    return bool(record.cells["response"]) and record.cells["response"]["status_code"] == 200

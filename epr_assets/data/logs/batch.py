"""OpenAI's Batch API keeps requests in one file and replies in another. They are joined on `custom_id`."""

from collections import Counter
from dataclasses import replace

from epr_assets.data.tables.table import Record, Table
from epr_assets.errors import EprError


def join(table: Table) -> Table:
    """Join the requests and replies among a table's rows, in any order. Rows of other files stay as they are."""
    if "custom_id" not in table.header:
        return table
    requests = [record for record in table.records if _is_request(record)]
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
    records = [record for record in table.records if not _is_request(record) and not _is_reply(record)]
    header = ["custom_id", "input", "output", *(key for record in records for key in record.cells)]
    for record in requests:
        if (custom_id := record.text("custom_id")) not in failed:
            cells = {"custom_id": custom_id, "input": record.cells["body"], "output": answered.get(custom_id)}
            records.append(record._replace(cells=cells))
    left_out = {"failed": len(failed & ids.keys()), "with no request": len(answered.keys() - ids.keys())}
    return replace(table, header=list(dict.fromkeys(header)), records=records, left_out={**table.left_out, **left_out})


def _is_request(record: Record) -> bool:
    return "url" in record.cells and isinstance(record.cells.get("body"), dict)


def _is_reply(record: Record) -> bool:
    match record.cells:
        case {"response": {"status_code": _}} | {"response": None, "error": dict()}:
            return True
    return False


def _succeeded(record: Record) -> bool:
    return bool(record.cells["response"]) and record.cells["response"]["status_code"] == 200

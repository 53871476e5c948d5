"""Turns a table of examples, or a log, into examples, with its verdicts and scopes applied."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from epr_assets.data.conversations import Conversation, Log, Setup, read_log
from epr_assets.data.logs import shapes
from epr_assets.data.logs.rows import LogReader
from epr_assets.data.tables.columns import listed
from epr_assets.data.tables.table import Record, Table
from epr_assets.data.verdicts import REJECTED, Verdicts
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Tool, read_calls
from epr_assets.runtime.example import Example
from epr_assets.runtime.words import scope_spelling, trim

LISTED_LINES = 10
STRAY_SHARE = 0.05
"""A table of JSON texts may have this share of rows that only happen to look like an API's requests or replies."""


@dataclass(frozen=True)
class Reading:
    """How a table is read. `names` has the column of each role, such as "input" or "chat"."""

    names: Mapping[str, str]
    verdicts: Verdicts
    shared_scope: str | None = None
    tools: Sequence[Tool] | None = None
    """Definitions that replace the rows' own."""
    mask: bool | None = None
    """None masks a log, and no other table."""


@dataclass(frozen=True)
class ExampleFile:
    """What was read from a split's sources."""

    name: str
    reading: Reading
    log: Log
    is_log: bool
    unused_columns: list[str]

    @property
    def examples(self) -> list[Example]:
        return self.log.examples

    def describe(self) -> str:
        return f"{len(self.examples):,} {'examples from' if self.is_log else 'rows of'} {self.name}{self.losses()}"

    def losses(self) -> str:
        return f" (left out: {counted(self.log.left_out)})" if self.log.left_out else ""


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def read_examples(name: str, table: Table, reading: Reading, training: ExampleFile | None = None) -> ExampleFile:
    """Read a table's examples. A dev or test file takes the instructions of the `training` file."""
    names = reading.names
    setups = training.log if training else None
    rows = list(zip(table.records, _scopes(table, reading, training), strict=True))
    used = {*names.values(), *reading.verdicts.columns}
    left_out, dropped = Counter(table.left_out), Counter[str]()
    if is_log := "chat" in names or shapes.is_log(table, names["input"], names["output"]):
        reader = LogReader(table, names, reading.verdicts, left_out, dropped)
        conversations = (one for record, scope in rows for one in reader.conversations(record, scope))
        log = read_log(conversations, reading.mask is not False, reading.tools, setups)
        used.update(reader.fields.values())
    elif "system" in names or reading.mask:
        pairs = _pairs(rows, reading, left_out, dropped)
        conversations = (_exchange(example, record.text(names.get("system"))) for record, example in pairs)
        log = read_log(conversations, bool(reading.mask), reading.tools or (), setups)
    else:
        log = Log([example for _, example in _pairs(rows, reading, left_out, dropped)])
        log.setups[""] = Setup()
        if reading.tools and any(read_calls(example.output) for example in log.examples):
            log.setups[""] = Setup(tools=reading.tools)
    log.left_out = left_out + log.left_out
    log.dropped = dropped + log.dropped
    unused = [column or f"column {at}" for at, column in enumerate(table.header, 1) if column not in used]
    return ExampleFile(name, reading, log, is_log, unused)


def _pairs(
    rows: Sequence[tuple[Record, str]], reading: Reading, left_out: Counter[str], dropped: Counter[str]
) -> Iterator[tuple[Record, Example]]:
    """Yield the example of each row that has one, and count the other rows."""
    names, verdicts = reading.names, reading.verdicts
    faults = []
    for record, scope in rows:
        input, output = trim(record.text(names["input"])), trim(record.text(names["output"]))
        if correction := trim(record.text(verdicts.correction)):
            dropped["replies that were corrected"] += output not in ("", correction)
        elif verdicts.rejects(record):
            left_out[REJECTED] += 1
            continue
        output = correction or output
        if not input or not output:
            left_out["with no output" if input else "with no input"] += 1
            continue
        if fault := shapes.unknown_shape(input) or shapes.unknown_shape(output):
            faults.append(f"{record.place}: {fault}")
            if len(faults) > len(rows) * STRAY_SHARE:
                raise EprError(faults[0])
        yield record, Example(input, output, trim(record.text(names.get("context"))), scope=scope, line=record.line)


def _exchange(example: Example, system: str) -> Conversation:
    said = {"system": system, "user": example.input, "assistant": example.output}
    turns = [{"role": role, "content": text} for role, text in said.items() if text.strip()]
    return Conversation(turns, None, example.scope, example.context, example.line)


def _scopes(table: Table, reading: Reading, training: ExampleFile | None) -> list[str]:
    """Return each row's scope, which is empty for a shared row. Refuse whatever could show a row to the wrong scope."""
    column, shared = reading.names.get("scope"), reading.shared_scope
    if column is None:
        return [""] * len(table.records)
    scopes = [record.text(column).strip() for record in table.records]
    asked = reading.names.get("chat") or reading.names["input"]
    blank = [
        record for record, scope in zip(table.records, scopes, strict=True) if not scope and record.cells.get(asked)
    ]
    if blank and shared != "":
        lines = ", ".join(str(record.line) for record in blank[:LISTED_LINES])
        more = f" and {len(blank) - LISTED_LINES:,} more" if len(blank) > LISTED_LINES else ""
        raise EprError(
            f"{blank[0].source}{'s' * (len(blank) > 1)} {lines}{more}: the scope under {column!r} is blank, so every "
            "customer would see the row. Fill it in. For rows that all may see, write a value such as all, and give "
            '--shared-scope all (in epr.toml, shared_scope = "all"); --shared-scope "" shares the blank ones.'
        )
    spellings = defaultdict[str, set[str]](set)
    for scope in {*scopes, shared or "", *(example.scope for example in (training.examples if training else ()))}:
        spellings[scope_spelling(scope)].add(scope)
    if twins := sorted(sorted(same) for same in spellings.values() if len(same) > 1):
        raise EprError(
            f"{table.name}: some scopes differ only by case, spacing, Unicode form or a decimal point, so they may "
            f"be one customer or two: {'; '.join(map(listed, twins[:LISTED_LINES]))}. Spell each customer in one way."
        )
    return ["" if scope == shared else scope for scope in scopes]

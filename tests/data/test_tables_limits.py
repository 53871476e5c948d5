"""A small file that unpacks past a limit is refused in little memory, and one within the limits is read whole."""

import gzip
import json
import tracemalloc
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from epr_assets.data.tables import parquet, workbook
from epr_assets.data.tables import table as limits
from epr_assets.data.tables.columns import example_columns
from epr_assets.data.tables.read import read_columns
from epr_assets.errors import EprError

EVIDENT = example_columns(None, None)
LOWERED = {"MAX_FILE_BYTES": 12_000_000, "MAX_ROWS": 2_000, "MAX_COLUMNS": 100}
BYTES, ROWS, COLUMNS = "more than 12,000,000 bytes", "more than 2,000 rows", "more than 100 columns"
RECORD = '{"input": "a", "output": "b"}'
# Arrow frees memory through the pool that gave it out, so a pool has to outlive whatever a traceback still holds.
POOLS = []


@pytest.fixture(autouse=True)
def lowered_limits(monkeypatch):
    for name, value in LOWERED.items():
        monkeypatch.setattr(limits, name, value)


def assert_refused(path, message):
    usual = pa.default_memory_pool()
    POOLS.append(pa.proxy_memory_pool(usual))
    pa.set_memory_pool(POOLS[-1])
    tracemalloc.start()
    try:
        with pytest.raises(EprError, match=message):
            read_columns(path, EVIDENT)
        assert tracemalloc.get_traced_memory()[1] + POOLS[-1].max_memory() < 4_000_000
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


@pytest.mark.parametrize(
    ("suffix", "start", "piece", "times", "message"),
    [
        ("jsonl", "", f"{RECORD}\n", 30_000, ROWS),
        ("json", f"[{RECORD}", f",{RECORD}", 30_000, ROWS),
        ("csv", "input,output\n", "ab,cd\n", 200_000, ROWS),
        ("csv", "input,output\n", "a", 13_000_000, BYTES),
        ("json", "[", " ", 13_000_000, BYTES),
        ("csv", "input,output", ",", 101, COLUMNS),
    ],
)
def test_compressed_text_past_a_limit_is_refused(tmp_path, suffix, start, piece, times, message):
    path = tmp_path / f"t.{suffix}.gz"
    path.write_bytes(gzip.compress((start + piece * times + "]" * (suffix == "json")).encode(), compresslevel=1))
    assert_refused(path, message)


def test_the_keys_of_all_json_records_count_as_columns(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([{f"key {n}": n} for n in range(101)]))
    assert_refused(tmp_path / "t.json", COLUMNS)


def repeated(text, times):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), times), [text])


def one_list(items):
    return pa.ListArray.from_arrays([0, 0, len(items)], items)


SHARED_PREFIXES = {"use_dictionary": False, "column_encoding": {"output": "DELTA_BYTE_ARRAY"}}


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        pytest.param(lambda: repeated("x" * 10_000, 2_000), {}, BYTES, id="many cells"),
        pytest.param(lambda: repeated("x" * 10_000, 2_000), {"store_schema": True}, BYTES, id="categories"),
        pytest.param(lambda: repeated("x" * 10_000, 2_000), {"row_group_size": 500}, BYTES, id="row groups"),
        pytest.param(lambda: pa.repeat("x" * 10_000, 2_000), {"use_dictionary": False}, BYTES, id="compression"),
        pytest.param(lambda: pa.repeat(pa.scalar(b"x" * 10_000, pa.binary(10_000)), 2_000), {}, BYTES, id="fixed"),
        pytest.param(lambda: one_list(repeated("x" * 10_000, 2_000)), {}, BYTES, id="list of texts"),
        pytest.param(lambda: one_list(pa.repeat(pa.scalar(0, pa.int8()), 13_000_000)), {}, BYTES, id="list of zeros"),
        pytest.param(
            lambda: pa.MapArray.from_arrays([0, 2_000], pa.array(range(2_000)), repeated("x" * 10_000, 2_000)),
            {},
            BYTES,
            id="map",
        ),
        pytest.param(
            lambda: pa.StructArray.from_arrays([repeated("x" * 10_000, 2_000)], ["k"]), {}, BYTES, id="struct"
        ),
        pytest.param(lambda: pa.nulls(1_000_000), {}, ROWS, id="rows"),
    ],
)
def test_parquet_that_unpacks_past_a_limit_is_refused(tmp_path, column, options, message):
    values = column()
    table = pa.table({"input": repeated("a", len(values)), "output": values})
    pq.write_table(table, tmp_path / "t.parquet", compression="zstd", **{"store_schema": False} | options)
    assert_refused(tmp_path / "t.parquet", message)


@pytest.mark.parametrize("options", [{}, {"row_group_size": 700}, {"dictionary_pagesize_limit": 100}, SHARED_PREFIXES])
def test_parquet_within_the_limits_is_read_whole(tmp_path, options):
    rows = [{"input": [f"{n % 7}"] * 3, "output": f"{n % 900:0200}"} for n in range(2_000)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet", **options)
    expected = [row | {"input": json.dumps(row["input"])} for row in rows]
    assert read_columns(tmp_path / "t.parquet", EVIDENT) == expected


def test_parquet_without_any_text_is_read(tmp_path):
    pq.write_table(pa.table({"input": [1, 2], "output": [3, 4]}), tmp_path / "t.parquet")
    assert [row["output"] for row in read_columns(tmp_path / "t.parquet", EVIDENT)] == ["3", "4"]


def workbook_with(folder, rows="", texts=""):
    """Save a workbook that has only the header, with XML added to its rows and its shared texts."""
    book = Workbook()
    book.save(folder / "plain.xlsx")
    with ZipFile(folder / "plain.xlsx") as plain:
        parts = {name: plain.read(name).decode() for name in plain.namelist()}
    namespace = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    header = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {namespace}><sheetData>{header}{rows}</sheetData></worksheet>"
    parts["xl/sharedStrings.xml"] = f"<sst {namespace}><si><t>input</t></si><si><t>output</t></si>{texts}</sst>"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listing = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listing)
    with ZipFile(folder / "t.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as edited:
        for name, xml in parts.items():
            edited.writestr(name, xml)
    return folder / "t.xlsx"


SHARED_CELL = '<c t="s"><v>2</v></c>'
LONG_TEXT = f"<si><t>{'x' * 10_000}</t></si>"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        pytest.param(lambda: {"texts": LONG_TEXT, "rows": f"<row>{SHARED_CELL * 4}</row>" * 400}, BYTES, id="shared"),
        pytest.param(lambda: {"rows": "<row/>" * 3_000}, ROWS, id="rows"),
        pytest.param(lambda: {"rows": f"<row>{'<c/>' * 200}</row>"}, COLUMNS, id="cells"),
        pytest.param(lambda: {"rows": " " * 13_000_000}, BYTES, id="compression"),
    ],
)
def test_a_workbook_that_unpacks_past_a_limit_is_refused(tmp_path, parts, message):
    assert_refused(workbook_with(tmp_path, **parts()), message)


def test_running_out_of_memory_is_not_blamed_on_a_damaged_file(tmp_path, monkeypatch):
    def exhausted(**_):
        raise pa.ArrowMemoryError

    pq.write_table(pa.table({"input": ["a"], "output": ["b"]}), tmp_path / "t.parquet")
    for module, path in ((parquet, tmp_path / "t.parquet"), (workbook, workbook_with(tmp_path))):
        monkeypatch.setattr(module, "check_size", exhausted)
        with pytest.raises(EprError, match="does not fit in this machine's memory"):
            read_columns(path, EVIDENT)

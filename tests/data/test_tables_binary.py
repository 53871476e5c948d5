"""Excel workbooks and Parquet files are read as text, or refused with the cause."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from xml.etree.ElementTree import canonicalize
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from epr_assets.data.tables.columns import example_columns
from epr_assets.data.tables.read import load_table, read_columns
from epr_assets.errors import EprError

EVIDENT = example_columns(None, None)
HEADER = ["input", "output"]


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book, folder, replace=()):
    """Save the workbook, with pieces of its XML replaced as another program would write them, and return its path."""
    book.save(folder / "plain.xlsx")
    with ZipFile(folder / "plain.xlsx") as plain, ZipFile(folder / "t.XLSX", "w") as edited:
        members = {name: canonicalize(plain.read(name).decode()) for name in plain.namelist()}
        for old, new in replace:
            assert any(old in xml for xml in members.values())
            members = {name: xml.replace(old, new) for name, xml in members.items()}
        for name, xml in members.items():
            edited.writestr(name, xml)
    return folder / "t.XLSX"


def outputs(path):
    return [row["output"] for row in read_columns(path, EVIDENT)]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        ("007", "@", "007"),
        (7, "000", "007"),
        (-7, "000", "-007"),
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (1.1, "0.00", "1.10"),
        (2.5, "0", "3"),
        (1234567.891, "#,##0.00", "1,234,567.89"),
        (0.125, "0.0%", "12.5%"),
        (9.5, '"$"0.00', "9.5"),
        (True, "General", "TRUE"),
        (date(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "m/d/yy h:mm", "2024-02-01 09:30"),
        (time(9, 30, 5), "h:mm:ss", "09:30:05"),
        (timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
        ("two_x000D_\nlines", "General", "two\nlines"),
    ],
)
def test_a_spreadsheet_cell_comes_out_as_it_is_shown(tmp_path, value, number_format, shown):
    book = workbook(data=[HEADER, ["a", value]])
    book["data"]["B2"].number_format = number_format
    assert outputs(saved(book, tmp_path)) == [shown]


def test_the_table_is_found_under_a_title_on_the_one_visible_sheet_that_has_it(tmp_path):
    data = [["Examples"], [], [None, *HEADER], [None, "a", "b"], [], [None, "c"]]
    book = workbook(notes=[["Read me"]], data=data, old=[HEADER, ["x", "y"]], empty=[])
    book["old"].sheet_state = "hidden"
    table = read_columns(saved(book, tmp_path), EVIDENT)
    assert table == [{"input": "a", "output": "b"}, {"input": "c", "output": ""}]


def test_a_merged_cell_fills_all_its_rows_but_makes_no_row(tmp_path):
    book = workbook(data=[["Examples"], HEADER, ["a", "x"], ["b"], [], ["c"], ["d", "y"], ["e"]])
    for cells in ("A1:B1", "B3:B6"):
        book["data"].merge_cells(cells)
    assert outputs(saved(book, tmp_path)) == ["x", "x", "x", "y", ""]


def test_rows_beyond_the_declared_size_of_a_sheet_are_read(tmp_path):
    book = workbook(data=[HEADER, ["a", "b"], ["c", "d"]])
    assert outputs(saved(book, tmp_path, [('ref="A1:B3"', 'ref="A1:B2"')])) == ["b", "d"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"data": []}, "it is empty"),
        ({"data": [HEADER]}, "no rows"),
        ({"train": [HEADER, ["a", "b"]], "dev": [HEADER, ["c", "d"]]}, "the sheets 'train', 'dev' all have"),
        ({"notes": [["Hello"]], "data": [["nl", "bash"]]}, "sheet 'data' has 'nl', 'bash'. Name the input with --in"),
        ({"data": [HEADER, ["a", "=1+1"]]}, "cell B2 of sheet 'data' is a formula that was never calculated"),
    ],
)
def test_a_faulty_workbook_is_refused_with_the_cause(tmp_path, sheets, message):
    with pytest.raises(EprError, match=message):
        outputs(saved(workbook(**sheets), tmp_path))


def test_a_formula_gives_its_stored_result_unless_that_is_a_placeholder(tmp_path):
    book = workbook(data=[HEADER, ["a", "=1-1"]])
    zero = ("<v></v>", "<v>0</v>")
    assert outputs(saved(book, tmp_path, [zero, (' fullCalcOnLoad="1"', "")])) == ["0"]
    assert outputs(saved(book, tmp_path, [('<c r="B2">', '<c r="B2" t="str">')])) == [""]
    with pytest.raises(EprError, match="never calculated"):
        outputs(saved(book, tmp_path, [zero]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", None], ["007", ""]),
        (pa.array(["x", None]).dictionary_encode(), ["x", ""]),
        ([3.0, float("nan")], ["3", ""]),
        (pa.array([0.1, None], pa.float32()), ["0.1", ""]),
        ([2**60 + 1, None], ["1152921504606846977", ""]),
        ([Decimal("1.10"), None], ["1.10", ""]),
        ([True, False], ["true", "false"]),
        ([date(2024, 2, 1), None], ["2024-02-01", ""]),
        ([{"é": [1]}, None], ['{"é": [1]}', ""]),
        ([None, None], ["", ""]),
    ],
)
def test_parquet_values_become_text(tmp_path, values, expected):
    pq.write_table(pa.table({"input": ["a", "b"], "output": values}), tmp_path / "t.parquet")
    assert outputs(tmp_path / "t.parquet") == expected


def test_a_parquet_row_is_blank_only_if_all_its_columns_are(tmp_path):
    columns = {"id": [None, 2, 3], "input": [" ", None, "a"], "output": [None, None, "b"]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = load_table(tmp_path / "t.parquet", EVIDENT)
    assert (len(table.records), table.left_out) == (2, {"blank": 1})


CLASSES = {"names": ["hours", "weather"], "_type": "ClassLabel"}


@pytest.mark.parametrize(
    ("values", "feature", "expected"),
    [
        ([1, 0, -1], CLASSES, ["weather", "hours", ""]),
        ([[0, 1], [], None], {"feature": CLASSES, "_type": "List"}, ['["hours", "weather"]', "[]", ""]),
        ([1, 0, -1], {"dtype": "int64", "_type": "Value"}, ["1", "0", "-1"]),
    ],
)
def test_class_numbers_become_the_names_in_the_files_metadata(tmp_path, values, feature, expected):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(pa.table({"text": list("abc"), "label": values}, metadata=metadata), tmp_path / "t.parquet")
    assert outputs(tmp_path / "t.parquet") == expected


def test_a_parquet_column_of_bytes_that_are_not_text_is_refused(tmp_path):
    pq.write_table(pa.table({"input": [b"\xff"], "output": ["b"]}), tmp_path / "t.parquet")
    with pytest.raises(EprError, match="holds binary data in the column 'input'"):
        outputs(tmp_path / "t.parquet")


def test_a_refusal_counts_rows_as_the_file_does(tmp_path):
    long = "x" * 100_001
    pq.write_table(pa.table({"input": [None, "a", "b"], "output": [None, "c", long]}), tmp_path / "t.parquet")
    with pytest.raises(EprError, match="record 3 has a text"):
        outputs(tmp_path / "t.parquet")
    with pytest.raises(EprError, match="row 5 repeats"):
        outputs(saved(workbook(data=[["Examples"], [], HEADER, [], HEADER]), tmp_path))


def test_files_that_were_cut_off_are_refused(tmp_path):
    pq.write_table(pa.table({"input": ["a"], "output": ["b"]}), tmp_path / "t.parquet")
    for path in (tmp_path / "t.parquet", saved(workbook(data=[HEADER, ["a", "b"]]), tmp_path)):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(EprError, match="cut off"):
            outputs(path)

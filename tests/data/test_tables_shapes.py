"""A table with no header is read by number, and a file of another shape is refused by its real cause."""

import re

import openpyxl
import pytest

from epr_assets.data.tables.columns import example_columns
from epr_assets.data.tables.read import read_columns
from epr_assets.errors import EprError

EVIDENT = example_columns(None, None)
NUMBERED = example_columns(1, 2)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.tsv", "a, b\tx\nc, d\ty\n", [("a, b", "x"), ("c, d", "y")]),
        ("t.csv", '\n"a\nb";x;z\n1;2;3\n', [("a\nb", "x"), ("1", "2")]),
        ("t.tsv", 'a\t"$HOME"\nb\techo "hi"\n', [("a", '"$HOME"'), ("b", 'echo "hi"')]),
    ],
)
def test_numbered_columns_lose_no_row(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert [(row["input"], row["output"]) for row in read_columns(tmp_path / name, NUMBERED)] == expected


def test_a_sheet_with_no_header_is_read_by_number(tmp_path):
    book = openpyxl.Workbook()
    for row in [("open the gate", "x"), (1, 2)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(EprError, match="header seems to be missing"):
        read_columns(tmp_path / "t.xlsx", EVIDENT)
    assert [row["input"] for row in read_columns(tmp_path / "t.xlsx", NUMBERED)] == ["open the gate", "1"]


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("t.tsv", "open the gate\topen\nshut it\tshut\n", EVIDENT, "header seems to be missing"),
        ("t.csv", "good,yes\nfine,yes\n", EVIDENT, "header seems to be missing"),
        ("t.csv", "What they asked,What we said\nHi.,Ho.\n", EVIDENT, "'What we said'. Name the input with --input"),
        ("t.csv", "dog,chien\ncow,vache\n", EVIDENT, "If it has no header, name the columns by number"),
        ("t.csv", "question,answer\na,b\n", NUMBERED, "line 1 has column names"),
        ("t.csv", "a,b\nc\nd,e\n", NUMBERED, "line 2 has only 1 of the first row's 2 cells"),
        ("t.csv", "a,b\n", example_columns(1, 3), "no column '3' for the output. Its columns are '1', '2'"),
        ("t.jsonl", '```json\n{"input": "a", "output": "b"}\n```\n', EVIDENT, "line 1 is a Markdown code fence"),
        ("t.csv", "Here:\r\n\r\n```\r\ninput,output\r\na,b\r\n```", EVIDENT, "line 3 is a Markdown code fence"),
        ("t.csv", 'input,output\na,"\n```\nx\n```\n"\nb\n', EVIDENT, "line 7 has only 1"),
    ],
)
def test_a_refusal_names_the_real_cause(tmp_path, name, content, columns, message):
    (tmp_path / name).write_bytes(content.encode())
    with pytest.raises(EprError, match=re.escape(message)):
        read_columns(tmp_path / name, columns)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "IN: hop OUT: HOP\nIN: sit OUT: SIT\n"),
        ("t.txt", "IN: hop, sit OUT: HOP SIT\n" + "IN: sit OUT: SIT\n" * 4),
        ("t.jsonl", '{"text": "Q: hi A: ho"}\n'),
    ],
)
def test_both_sides_in_one_column_are_told_the_shape_and_not_a_flag(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(EprError, match="in separate columns") as refusal:
        read_columns(tmp_path / name, EVIDENT)
    assert "--input" not in str(refusal.value)

"""Generated and real tables, written by other code, come back unchanged or are refused."""

import csv
import io
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epr_assets.data.tables.columns import example_columns
from epr_assets.data.tables.read import read_columns
from epr_assets.errors import EprError

EVIDENT = example_columns(None, None)
HEADER = ("input", "output")
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def tables(alphabet):
    cell = st.text(alphabet, max_size=6)
    return st.lists(st.tuples(cell, cell).filter(lambda row: "".join(row).strip()), min_size=1, max_size=5)


def quoted(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([HEADER, *rows])
    return text.getvalue()


def joined(rows):
    return "".join("\t".join(row) + "\n" for row in [HEADER, *rows])


def pairs(path, columns=EVIDENT):
    return [(row["input"], row["output"]) for row in read_columns(path, columns)]


@pytest.fixture(scope="module")
def reread(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def reread(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pairs(folder / name)

    return reread


@pytest.fixture
def own():
    if "EPR_DATA_DIR" not in os.environ:
        pytest.skip("needs the real data: set EPR_DATA_DIR")
    return Path(os.environ["EPR_DATA_DIR"]) / "own"


@seeded
@given(tables("a0 ,;|\t\n\"'\\{é中\u2028\x0c"), st.sampled_from(",;|"))
def test_any_cells_survive_csv_and_json_lines(reread, rows, delimiter):
    assert reread("t.csv", quoted(rows, delimiter)) == rows
    records = (json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=False) for row in rows)
    assert reread("t.jsonl", "\n".join(records)) == rows


@seeded
@given(tables('a ,"\t\n'))
def test_a_quoted_tsv_is_never_misread(reread, rows):
    with suppress(EprError):
        assert reread("t.tsv", quoted(rows, "\t")) == rows


@seeded
@given(tables('a ,"').filter(lambda rows: '""' not in joined(rows)))
def test_an_unquoted_tsv_without_doubled_quotes_is_never_misread(reread, rows):
    with suppress(EprError):
        assert reread("t.tsv", joined(rows)) == rows


@seeded
@given(
    st.sampled_from(["t.csv", "t.tsv", "t.json", "t.jsonl", "t.csv.gz", "t.xlsx", "t.parquet"]),
    st.lists(st.sampled_from(["input", "output", "sep=", '"input":', *' ,;|\t\r\n"[]{}1\0\xa0']), max_size=14),
)
def test_no_content_raises_anything_but_an_epr_error(reread, name, pieces):
    with suppress(EprError):
        reread(name, "".join(pieces))


def test_banking77_keeps_its_line_breaks(own):
    rows = pairs(own / "banking77/train.csv")
    assert (len(rows), len({label for _, label in rows})) == (10_003, 77)
    assert any("\n" in text for text, _ in rows)


def test_shell_commands_survive_every_text_format(own, reread):
    path = own / "nl2bash/train.jsonl"
    rows = [(record["nl"], record["bash"]) for record in map(json.loads, path.read_bytes().splitlines())]
    assert pairs(path, example_columns("nl", "bash")) == rows
    for delimiter in ",;|\t":
        assert reread("t.txt", quoted(rows, delimiter)) == rows
    without_tabs = [row for row in rows if "\t" not in "".join(row)]
    assert reread("t.tsv", joined(without_tabs)) == without_tabs
    with pytest.raises(EprError, match="cells, but the header has 2"):
        reread("t.tsv", joined(rows))

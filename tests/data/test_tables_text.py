"""CSV, TSV and JSON files are read as they were typed, or refused with the cause."""

import gzip
import re

import pytest

from epr_assets.data.tables import table as limits
from epr_assets.data.tables.columns import Column, example_columns
from epr_assets.data.tables.read import load_table, read_columns
from epr_assets.errors import EprError

EVIDENT = example_columns(None, None)


@pytest.fixture
def read(tmp_path):
    def read(name, content, columns=EVIDENT):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns(tmp_path / name, columns)

    return read


def pairs(table):
    return [(row["input"], row["output"]) for row in table]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'input,output\n"a, b",007\nc,NA\n'),
        ("T.CSV", '\ufeff INPUT ,Output\r\n"a, b",007\r\nc,NA'),
        ("t.csv", 'input,output\r"a, b",007\rc,NA\r'),
        ("t.csv", "input;output\na, b;007\nc;NA\n"),
        ("t.csv", "input\toutput\na, b\t007\nc\tNA\n"),
        ("t.txt", "input|output\na, b|007\nc|NA\n"),
        ("t.csv", "sep=:\ninput:output\na, b:007\nc:NA\n"),
        ("t.csv", '"output", "input"\n007, "a, b"\nNA, c\n'),
        ("t.csv", '\n,\ninput,output\n\n"a, b",007\n , \nc,NA\n,\n'),
        ("t.csv", 'input,output,,\n"a, b",007,,\nc,NA\n'),
        ("t.csv", 'input,output\n"a, b",007,\nc,NA,\n'),
        ("t.csv", ',input,output\n0,"a, b",007\n1,c,NA\n'),
        ("t.csv", 'Examples,\ninput,output\n"a, b",007\nc,NA\n'),
        ("t.csv", "Exported;today\n\ninput;output\na, b;007\nc;NA\n"),
        ("t.tsv", 'The "good" ones\ninput\toutput\na, b\t007\nc\tNA\n'),
        ("t.json", '[{"input": "a, b", "output": "007"}, {}, {"output": "NA", "input": "c"}]'),
        ("t.json", '{"input": "a, b", "output": "007"}\n{"input": "c", "output": "NA"}\n'),
        ("t.NDJSON", '\ufeff{"input": "a, b", "output": "007"}\r\n\r\n{"input": "c", "output": "NA"}'),
        ("t.csv.gz", gzip.compress(b'input,output\n"a, b",007\nc,NA\n', mtime=0)),
    ],
)
def test_the_same_table_gives_the_same_rows_however_it_was_saved(read, name, content):
    assert pairs(read(name, content)) == [("a, b", "007"), ("c", "NA")]


def test_rows_carry_the_line_they_start_on_and_blank_rows_are_counted(read, tmp_path):
    table = read("t.csv", 'Title\r\nid, Question ,ANSWER\r\n1,"two\r\nlines", x \r\n,,\r\n2,,\r\n')
    assert pairs(table) == [("two\nlines", " x "), ("", "")]
    table = load_table(tmp_path / "t.csv", EVIDENT)
    assert (table.header, table.left_out) == (["id", "Question", "ANSWER"], {"blank": 1})
    assert [record.line for record in table.records] == [3, 6]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1.10", "1.10"),
        ("1E5", "1E5"),
        ("true", "true"),
        ("null", ""),
        ("NaN", ""),
        ('"null"', "null"),
        ('{"é":[1.50,null,"x"]}', '{"é": [1.50, null, "x"]}'),
    ],
)
def test_json_values_keep_their_spelling(read, value, expected):
    assert pairs(read("t.jsonl", f'{{"input": "a", "output": {value}}}')) == [("a", expected)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('a\t"$HOME"\nb\techo "hi"\n', ['"$HOME"', 'echo "hi"']),
        ('a\t"$cmd" -v\n', ['"$cmd" -v']),
        ('a\t"open\nb\techo "hi"\n', ['"open', 'echo "hi"']),
        ('a\t"""$HOME"""\nb\t"echo ""hi"""\n', ['"$HOME"', 'echo "hi"']),
        ('a\t"two\nlines"\nb\t"x\ty"\n', ["two\nlines", "x\ty"]),
    ],
)
def test_a_tsv_is_read_by_the_quoting_that_it_shows(read, body, expected):
    assert [output for _, output in pairs(read("t.tsv", f"input\toutput\n{body}"))] == expected


def test_a_quoted_tsv_header_shows_that_cells_are_quoted(read):
    assert pairs(read("t.tsv", '"input"\t"output"\n"a"\t"b"\n')) == [("a", "b")]


@pytest.mark.parametrize(
    "header", ["question,answer", "prompt,completion", "source,target", "text,label", "text,category"]
)
def test_usual_column_names_are_evident(read, header):
    assert pairs(read("t.csv", f"id,{header}\n1,a,b\n")) == [("a", "b")]


def test_a_named_column_is_not_a_candidate_for_another_role(read):
    table = read("t.csv", "instruction,input,output\na,b,c\n", example_columns(None, None, context=" INPUT"))
    assert table == [{"input": "a", "output": "c", "context": "b"}]


def test_a_single_column_is_not_split_at_a_pipe(read):
    table = read("t.csv", "prediction\nls | wc\npwd\n", [Column("prediction", aliases=("prediction",))])
    assert table == [{"prediction": "ls | wc"}, {"prediction": "pwd"}]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (example_columns("nl", "sh"), "no column 'sh' for the output. Its columns are 'nl', 'bash'"),
        (example_columns("nl", "bash", context="schema"), "Name the context with --context"),
        (example_columns("nl", "NL"), "'nl' cannot be both the input and the output"),
        ([Column("gold", aliases=("gold",))], "Name the gold column 'gold'"),
    ],
)
def test_columns_that_cannot_be_found_as_asked_are_refused(read, columns, message):
    with pytest.raises(EprError, match=re.escape(message)):
        read("t.csv", "nl,bash\na,b\n", columns)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "it is empty"),
        ("t.csv", "\ufeff\r\n,,\r\n", "it is empty"),
        ("t.json", "[]", "it is empty"),
        ("t.csv", "input,output\n,\n", "no rows"),
        ("t.csv", "Title\nnl;bash\na;b\n", "'nl', 'bash'. Name the input with --input and the output with --output."),
        ("t.csv", "answer\nls | wc\npwd\n", "only one column, 'answer'."),
        ("t.csv", "text,question,answer\na,b,c\n", "the input could be any of 'text', 'question'"),
        ("t.csv", "input,output,Input \na,b,c\n", "2 columns are called 'input'"),
        ("t.csv", 'en,fr\n"a\nb",\nquestion,answer\nc,d\n', "line 1 looks like part of the table"),
        ("t.csv", "input,output\na,b\ninput,output\nc,d\n", "line 3 repeats the column names"),
        ("t.csv", 'input,output\na,b\nc,"d\ne,f\n', "line 3 opens a quote that is never closed"),
        ("t.csv", 'input,output\na,"b" c\n', "line 2 has text after a closing quote"),
        ("t.csv", "input,output\na,b\nc", "line 3 has only 1 of the header's 2 cells. The file may be cut off"),
        ("t.csv", "input,output\na,b,c\nd,e\n", "line 2 has 3 cells, but the header has 2"),
        ("t.csv", "input;output\na;find -exec rm {} \\;\nb;ls\n", "line 2 has 3 cells"),
        ("t.csv", "input,output\ncafé,b\n".encode("cp1252"), "line 2 is not UTF-8 text. Save the file as UTF-8"),
        ("t.tsv", 'input\toutput\na\tb\nc\t"$HOME"\n', "line 3 has a cell in double quotes"),
        ("t.tsv", 'input\toutput\na\t"x\nb\ty"\n', "line 2 has a cell in double quotes"),
        ("t.tsv", 'input\toutput\na\t"say ""x"""\nb\t5" disk\n', "line 2 has a cell in double quotes"),
        ("t.tsv", 'input\toutput\na\t"say ""x"""\nb\t"say ""y', "line 3 opens a quote that is never closed"),
        ("t.jsonl", '{"input": "a", "output": "b"}\n{"input": "c",\n{"input": "e"}\n', "line 2 is not valid JSON"),
        ("t.json", '[\n{"input": "a"},\n{"input": "c', "line 3 is not valid JSON"),
        ("t.json", '{"input": {"0": "a"}, "output": {"0": "b"}}', "one object, not a list of rows"),
        ("t.json", '[\n{"input": "a"}\n{"input": "c"}]', "line 3 is not valid JSON (Expecting ',' delimiter)"),
        ("t.json", '[{"input": "a"}]\n[{"input": "c"}]', "line 1 is not a JSON object"),
        ("t.json", '[["a", "b"]]', "record 1 is not a JSON object"),
        ("t.jsonl", '{"input": "a", "input": "b"}', "the key 'input' twice"),
        ("t.jsonl", '{"input": "\\ud83d", "output": "b"}', "line 1 has half of a character"),
        pytest.param("t.json", "[" * 100_000, "nested too deeply", id="nesting"),
        ("t.jsonl.gz", gzip.compress(b"{}", mtime=0)[:-4], "cut off"),
        ("t.xls", "anything", "Save it as .csv"),
    ],
)
def test_a_faulty_file_is_refused_with_its_name_and_the_cause(read, name, content, message):
    with pytest.raises(EprError, match=f"{name}: .*{re.escape(message)}"):
        read(name, content)


def test_a_cell_that_parses_but_is_too_deep_to_write_is_refused(read):
    with pytest.raises(EprError, match="nested too deeply"):
        read("t.jsonl", '{"input": "a", "output": ' + '{"k":' * 600 + "1" + "}" * 601)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(EprError, match="no such file"):
        read_columns(tmp_path / "t.csv", EVIDENT)
    with pytest.raises(EprError, match="it is a folder"):
        read_columns(tmp_path, EVIDENT)


def test_a_cell_may_reach_the_limit(read):
    assert pairs(read("t.csv", f"input,output\na,{'x' * 100_000}\n")) == [("a", "x" * 100_000)]


def test_a_longer_cell_is_refused_only_if_it_is_used(read):
    assert pairs(read("t.csv", f"input,output,page\na,b,{'x' * 200_000}\n")) == [("a", "b")]
    with pytest.raises(EprError, match=r"line 2 has a text of 100,001 .*100,000"):
        read("t.csv", f"input,output\na,{'x' * 100_001}\n")


@pytest.mark.parametrize(
    ("name", "header", "row"), [("t.csv", "input,output\n", "a,b\n"), ("t.jsonl", "", '{"input": 1, "output": 2}\n')]
)
def test_rows_may_reach_the_limit_and_no_further(read, monkeypatch, name, header, row):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    assert len(read(name, header + row * 3)) == 3
    with pytest.raises(EprError, match="more than 3 rows"):
        read(name, header + row * 4)

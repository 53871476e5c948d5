import tomllib

import openpyxl
import pytest

from dagster_project.commands.request import read_request
from tests.workspace import demo_rows

ROWS = [*demo_rows(30), ("007", "1.10"), ("NA", "TRUE"), ('{a} \\ "b"', "<|endoftext|>")]


def test_a_dataset_is_appended_and_what_was_there_stays(workspace):
    path = workspace.folder / "epr.toml"
    before = b"# my notes\r\ntraining.epochs   = 2 # odd spacing"
    path.write_bytes(before)
    rows = [*ROWS, ROWS[0], ("no answer", ""), ("", "")]
    workspace.write_table("faq.csv", rows, (" Question", "ANSWER "))
    workspace.write_table("dev.csv", [ROWS[1], ("new", "x")], ("question", "answer"))
    told = workspace.epr("add", "faq", "faq.csv", "--dev", "dev.csv", "--metric", "f1").stdout
    assert path.read_bytes().startswith(before)
    entry = {
        "train": "faq.csv",
        "dev": "dev.csv",
        "input": "Question",
        "output": "ANSWER",
        "default_method": "epr_plus",
        "evaluation": {"metric": "f1"},
    }
    assert tomllib.loads(path.read_text()) == {"training": {"epochs": 2}, "datasets": {"faq": entry}}
    for fact in ("1 blank", "1 with no output", "count once: 1", "also in train: 1"):
        assert fact in told


def test_a_new_dataset_registers_epr_plus_unless_another_method_is_asked_for(workspace):
    def registered(dataset, *methods):
        (request,) = read_request([dataset], None, methods, [])
        return "promotion" in request.keys and request.pipeline.settings["registry.method"]

    workspace.own(ROWS)
    workspace.epr("add", "new", "own.csv")
    assert (registered("own"), registered("new"), registered("new", "epr", "epr_plus")) == (
        "epr",
        "epr_plus",
        "epr_plus",
    )
    assert (registered("new", "bm25", "epr"), registered("new", "bm25")) == ("epr", False)
    with (workspace.folder / "epr.toml").open("a") as file:
        file.write('registry.method = "sbert"\n')
    assert (registered("new"), registered("new", "epr")) == ("sbert", False)


def test_a_table_gives_the_same_examples_however_it_was_saved(workspace):
    rows = [row for row in ROWS if '"' not in row[0]]
    workspace.write_table("clean.csv", rows)
    lines = ["My examples;", ";", "INPUT;Output", *(";".join(row) for row in reversed(rows)), ";"]
    (workspace.folder / "messy.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    book = openpyxl.Workbook()
    for row in [("My examples",), (), ("Input", "Output"), *rows]:
        book.active.append(row)
    book.save(workspace.folder / "sheet.xlsx")
    found = []
    for name, file in {"clean": "clean.csv", "messy": "messy.csv", "sheet": "sheet.xlsx"}.items():
        workspace.epr("add", name, file)
        run, _ = workspace.compute(name, "examples", "evaluation_set", overrides={"evaluation.size": "all"})
        found.append(run.artifact("examples").all + run.artifact("evaluation_set").examples)
    assert found[0] == found[1] == found[2]
    assert {(example.input, example.output) for example in found[0]} == set(rows)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("new", "", "empty"),
        ("new", "input,output\n", "no rows"),
        ("new", 'input,output\na,b\nc,"d', "line 3"),
        ("new", "left,right\na,b\n", "--input"),
        ("new", "input,output\na,b\n", "needs 10 or more"),
        ("mtop", "input,output\na,b\n", "taken"),
        ("My Data", "input,output\na,b\n", "lower-case"),
    ],
)
def test_a_bad_file_or_name_adds_nothing(workspace, name, text, message):
    before = (workspace.folder / "epr.toml").read_bytes()
    (workspace.folder / "bad.csv").write_text(text)
    assert message in workspace.epr("add", name, "bad.csv", code=2).stderr
    assert (workspace.folder / "epr.toml").read_bytes() == before


def test_twenty_rows_with_context_line_breaks_and_a_metric_of_ones_own_reach_a_prompt(workspace):
    rows = [(f"count the {{rows}} of t{n}", f"SELECT count(*)\nFROM t{n}", f"t{n}(id)") for n in range(20)]
    workspace.write_table("sql.csv", [*rows, ("long", "word " * 3000, "t")], ("ask", "sql", "schema"))
    (workspace.folder / "mine.py").write_text("def half(input, gold, prediction):\n    return 0.5\n")
    columns = ["--input", "ask", "--output", "sql", "--context", "schema"]
    workspace.epr("add", "sql", "sql.csv", *columns, "--metric", "mine.py:half")
    results = workspace.json("run", "--method", "epr")["results"]
    assert [(row["dataset"], row["metric"], row["value"]) for row in results] == [("sql", "half", 0.5)]
    assert workspace.pipeline("sql").artifact("epr/prompts").summary.values["examples_too_long"] == 1
    prompt = workspace.epr("prompt", "sql", "count {x}", "--context", "t(a)").stdout
    assert prompt.endswith("\n###\nContext: t(a)\nInput: count {x}\nOutput:\n")
    assert prompt.count("SELECT count(*)\nFROM") == 3

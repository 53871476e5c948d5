import tomllib

import openpyxl
import pytest

from epr_assets import PromptRetriever
from epr_assets.config.project import Project
from epr_assets.runtime.example import Example
from tests.servers import answer, mock_server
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
        "evaluation": {"metric": "f1"},
    }
    assert tomllib.loads(path.read_text()) == {"training": {"epochs": 2}, "datasets": {"faq": entry}}
    for fact in ("1 blank", "1 with no output", "count once: 1", "also in train: 1"):
        assert fact in told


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


@pytest.mark.slow
def test_twenty_rows_with_context_line_breaks_and_a_metric_of_ones_own_reach_a_prompt(workspace):
    rows = [(f"count the {{rows}} of t{n}", f"SELECT count(*)\nFROM t{n}", f"t{n}(id)") for n in range(20)]
    workspace.write_table("sql.csv", [*rows, ("long", "word " * 3000, "t")], ("ask", "sql", "schema"))
    (workspace.folder / "mine.py").write_text("def half(input, gold, prediction):\n    return 0.5\n")
    columns = ["--input", "ask", "--output", "sql", "--context", "schema"]
    workspace.epr("add", "sql", "sql.csv", *columns, "--metric", "mine.py:half")
    results = workspace.json("run", "sql", "--method", "bm25", "--set", "registry.method=bm25")["results"]
    assert [(row["dataset"], row["metric"], row["value"]) for row in results] == [("sql", "half", 0.5)]
    assert workspace.pipeline("sql").artifact("bm25/prompts").summary.values["examples_too_long"] == 1
    prompt = workspace.epr("prompt", "sql", "count {x}", "--context", "t(a)").stdout
    assert prompt.endswith("\n###\nContext: t(a)\nInput: count {x}\nOutput:\n")
    assert prompt.count("SELECT count(*)\nFROM") == 3


def write_columns(workspace, header, name="t.csv"):
    """Each cell is its column's position and its row's number, so that an example shows where it came from."""
    names = header.split(",")
    workspace.write_table(name, [[f"c{at}r{n}" for at in range(len(names))] for n in range(12)], names)


def columns_written(workspace):
    entry = tomllib.loads((workspace.folder / "epr.toml").read_text())["datasets"]["new"]
    return tuple(entry[role] for role in ("input", "output", "context") if role in entry)


@pytest.mark.parametrize(
    ("header", "flags", "columns", "unused"),
    [
        ("question,Context,answer", [], ("question", "answer", "Context"), None),
        ("question,context,answer", ["--context", ""], ("question", "answer"), "'context'"),
        ("context,answer", ["--input", "context"], ("context", "answer"), None),
        ("instruction,input,output,text", [], ("instruction", "output", "input"), "'text'"),
        ("instruction,input,output", ["--input", "instruction"], ("instruction", "output", "input"), None),
        ("instruction,input,output", ["--input", "input"], ("input", "output"), "'instruction'"),
        ("instruction,input,output", ["--context", "instruction"], ("input", "output", "instruction"), None),
        (",question_id,question,answer", [], ("question", "answer"), "'column 1', 'question_id'"),
        ("id,text,category", [], ("text", "category"), "'id'"),
        ("source,target,domain", [], ("source", "target"), "'domain'"),
        ("Category,Question,Best Answer", ["--output", "best answer"], ("Question", "Best Answer"), "'Category'"),
        ("0,1,2", ["--input", "1", "--output", "2"], ("1", "2"), "'0'"),
    ],
)
def test_the_chosen_columns_are_written_and_the_others_are_named(workspace, header, flags, columns, unused):
    write_columns(workspace, header)
    told = workspace.epr("add", "new", "t.csv", *flags).stdout.splitlines()
    assert columns_written(workspace) == columns
    assert [line for line in told if "Unused" in line] == ([f"Unused columns: {unused}"] if unused else [])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("Category,Question,Best Answer", "the output could be any of 'Category', 'Best Answer'"),
        ("category,question,sql", "the output could be any of 'category', 'sql'"),
        ("text,label,label_text", "t.csv: the output could be any of 'label', 'label_text'"),
        ("text,userQuestion,answer", "the input could be any of 'text', 'userQuestion'"),
        ("instruction,input,context,output", "the context could be any of 'context', 'input'"),
    ],
)
def test_more_than_one_plausible_column_is_asked_about(workspace, header, message):
    write_columns(workspace, header)
    assert message in workspace.epr("add", "new", "t.csv", code=2).stderr


@pytest.mark.parametrize(
    ("header", "flags", "note"),
    [
        ("Category,Question,Best Answer", ["--input", "Question"], "check that 'Category' is right"),
        ("open the gate,open", ["--input", "open the gate", "--output", "open"], "by number to keep it"),
    ],
)
def test_a_doubt_about_a_command_with_flags_is_a_note(workspace, header, flags, note):
    write_columns(workspace, header)
    assert note in workspace.epr("add", "new", "t.csv", *flags).stdout


def test_an_entry_that_names_no_columns_takes_neither_a_context_nor_a_lookalike(workspace):
    write_columns(workspace, "Category,Question,Best Answer,context")
    workspace.configure({}, old={"train": "t.csv"})
    examples = Project.load(workspace.folder).dataset("old").file("train").examples
    assert examples == [Example(f"c1r{n}", f"c0r{n}") for n in range(12)]


def test_named_columns_are_not_refused_over_a_context_that_dev_lacks(workspace):
    write_columns(workspace, "question,answer,context")
    write_columns(workspace, "question,answer", "dev.csv")
    add = ["add", "new", "t.csv", "--dev", "dev.csv"]
    assert '--context ""' in workspace.epr(*add, code=2).stderr
    assert "No context is used" in workspace.epr(*add, "--input", "question", "--output", "answer").stdout
    assert columns_written(workspace) == ("question", "answer")


def test_a_file_with_no_header_is_added_by_number_and_keeps_its_first_row(workspace):
    rows = [(f"open gate {n}", f"open({n})", "" if n % 2 else "yard") for n in range(10)]
    workspace.write_table("t.csv", rows[1:], rows[0])
    assert "--input 1 --output 2" in workspace.epr("add", "new", "t.csv", code=2).stderr
    workspace.epr("add", "new", "t.csv", "--input", "1", "--output", "2", "--context", "3")
    assert columns_written(workspace) == (1, 2, 3)
    assert Project.load(workspace.folder).dataset("new").file("train").examples == [Example(*row) for row in rows]


def test_a_column_of_remarks_beside_the_category_is_left_unused(workspace):
    workspace.write_table("own.csv", [(*row, "checked") for row in ROWS], ("text", "category", "Remarks"))
    assert "Unused columns: 'Remarks'" in workspace.epr("add", "own", "own.csv").stdout


def test_text_of_several_lines_keeps_its_indents_from_the_file_to_the_answer(workspace, ready):
    asked, body = "  def f{n}():\n    # sum", "    total = 0\n    return total"
    workspace.own([(asked.format(n=n), f"\n{body}\n") for n in range(20)], registry={"method": "bm25"})
    with mock_server(lambda request: answer(f"\n{body}\n")) as server:
        workspace.configure({"lm.inference": "chat:x", "server.url": server.url})
        pipeline, _ = workspace.compute("own", "bm25/evaluation", "registered_model")
    assert {(row["gold"], row["prediction"]) for row in pipeline.artifact("bm25/evaluation").verdicts()} == {
        (body, body)
    }
    retriever = PromptRetriever.load("models:/epr-own/1")
    retriever.add(" zebra ", "  a\n  b\n")
    assert [(hit.input, hit.output) for hit in retriever.select("zebra", 1)] == [("zebra", "  a\n  b")]
    assert retriever.prompt("  x\n  y ").endswith("Input:   x\n  y\nOutput:\n")


def test_a_header_of_several_words_is_a_header(workspace):
    workspace.write_table("t.csv", ROWS, ("Customer question text", "Approved agent answer"))
    assert f"{len(ROWS)} rows" in workspace.epr("add", "new", "t.csv").stdout
    assert columns_written(workspace) == ("Customer question text", "Approved agent answer")


@pytest.mark.parametrize("column", ["answer", "generation"])
def test_a_label_of_0_or_1_beside_the_answers_is_asked_about(workspace, column):
    rows = [(f"ask {n}", f"the reply {n}", int(n > 2)) for n in range(14)]
    workspace.write_table("t.csv", rows, ("question", column, "label"))
    assert f"--output {column!r} --verdict 'label'" in workspace.epr("add", "new", "t.csv", code=2).stderr
    assert "--verdict 'label'" in workspace.epr("add", "new", "t.csv", "--output", column, code=2).stderr
    assert "11 rows" in workspace.epr("add", "good", "t.csv", "--verdict", "label").stdout
    assert "14 rows" in workspace.epr("add", "all", "t.csv", "--output", column, "--verdict", "").stdout
    assert "14 rows" in workspace.epr("add", "labels", "t.csv", "--output", "label").stdout
    assert [len(Project.load().dataset(name).file("train").examples) for name in ("good", "all")] == [11, 14]


def test_a_label_of_0_or_1_is_the_output_where_nothing_else_could_be(workspace):
    workspace.write_table("t.csv", [(n, f"a film {n}", n % 2) for n in range(12)], ("id", "text", "label"))
    workspace.epr("add", "new", "t.csv")
    assert columns_written(workspace) == ("text", "label")


def test_it_ends_with_two_examples_that_cannot_act_on_the_terminal(workspace):
    workspace.write_table("t.csv", [("two\nlines", "\x1b[2Jgone"), *ROWS])
    *_, first, asked, answered, second, _, _, added = workspace.epr("add", "new", "t.csv").stdout.splitlines()
    assert (asked, answered) == (r"  input:   two\nlines", r"  output:  \x1b[2Jgone")
    assert ("line 2" in first, "line 4" in second, "Added new" in added) == (True, True, True)


def test_a_blank_scope_stops_add_and_a_later_run_unless_it_is_declared_shared(workspace):
    rows = [(*row, "all" if n % 2 else "acme") for n, row in enumerate(ROWS)]
    workspace.write_table("t.csv", rows, ("input", "output", "customer"))
    assert "--scope" in workspace.epr("add", "open", "t.csv").stdout
    told = workspace.epr("add", "new", "t.csv", "--scope", "customer", "--shared-scope", "all").stdout
    assert "Scopes: 1, of 17 examples each. Shared examples, which every scope sees: 16" in told
    workspace.write_table("t.csv", [*rows, ("a", "b", "")], ("input", "output", "customer"))
    for command in (["add", "other", "t.csv", "--scope", "customer"], ["plan", "new"]):
        assert "line 35: the scope under 'customer' is blank" in workspace.epr(*command, code=2).stderr
    workspace.epr("add", "other", "t.csv", "--scope", "customer", "--shared-scope", "")
    assert Project.load().dataset("other").file("train").examples[-1].scope == ""

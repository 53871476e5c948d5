import pytest

from epr_assets import PromptRetriever
from epr_assets.methods.table import default_methods
from epr_assets.reads.data import TRAINING_DATA
from tests.labelled import labelled, with_wrong_labels
from tests.workspace import demo_rows


def add(workspace, rows):
    workspace.own([(row.input, row.output) for row in rows])
    workspace.configure({"data.pool_size": "all", "evaluation.size": 40})


def test_suspects_are_listed_by_line_from_the_whole_file_with_no_run(workspace):
    rows, truth = with_wrong_labels(labelled(400), every=10)
    add(workspace, rows)
    before = (workspace.folder / "own.csv").read_bytes()
    found = workspace.json("suspects", "own")["suspects"]
    assert list(found[0]) == ["id", "line", "input", "output", "suggested"]
    assert sum(truth.get(row["line"]) == row["suggested"] for row in found[:40]) >= 38
    assert f"line {found[0]['line']}: " in workspace.epr("suspects", "own").stdout
    assert (workspace.folder / "own.csv").read_bytes() == before
    workspace.own(demo_rows(40))
    assert "occur once" in workspace.epr("suspects", "own").stdout


def test_vote_joins_a_default_run_only_where_outputs_repeat(workspace):
    add(workspace, labelled(40))
    settings = workspace.pipeline("own").settings.replaced({"evaluation.baselines": ("vote",)})
    assert "vote" in default_methods(settings, labelled(40))
    assert "vote" not in default_methods(settings, workspace.pipeline().resolver[TRAINING_DATA].pool)


@pytest.mark.parametrize("method", ["epr_plus", "bm25"])
def test_the_registered_retriever_answers_exactly_the_inputs_that_evaluation_says_it_does(workspace, method):
    add(workspace, labelled(700))
    workspace.configure({"registry.method": method, "vote.max_error": 0.1, "registry.all_rows": False})
    run, _ = workspace.compute("own", "vote/evaluation", "registered_model")
    data, votes = run.resolver[TRAINING_DATA], run.artifact("vote/predictions")
    assert not set(data.calibration) & {*data.pool, *data.holdout}
    assert votes.summary.values["retriever"] == method
    assert run.artifact("vote/evaluation").results[0].row["value"] > 0.9

    retriever = PromptRetriever.load(run.artifact("registered_model").summary.values["model_uri"])
    asked = run.artifact("evaluation_set").examples
    given = [retriever.answer(example.input) for example in asked]
    assert given == [row["prediction"] if row["answered"] else None for row in votes.rows()]
    assert sum(map(bool, given)) > len(asked) / 2
    assert retriever.answer("zzz qqq") is None

    text = next(example.input for example, answer in zip(asked, given, strict=True) if answer)
    retriever.add(text, "t_other", replace=True)
    assert retriever.answer(text) == "t_other"


def test_no_suspect_is_served_even_from_the_rows_that_were_set_aside_and_a_second_run_can_be_planned(workspace):
    rows, truth = with_wrong_labels(labelled(400), every=10)
    add(workspace, rows)
    run, _ = workspace.compute("own", "registered_model", overrides={"registry.method": "epr_plus"})
    retriever = PromptRetriever.load(run.artifact("registered_model").summary.values["model_uri"])
    planted = {row.input for row in rows if row.line in truth}
    set_aside = planted - {row.input for row in run.artifact("examples").pool}
    assert len(set_aside) > 3
    assert not set_aside & {hit.input for text in planted for hit in retriever.select(text)}
    workspace.epr("plan", "own", "--method", "epr_plus", "--set", "training.seed=1")


def test_too_few_rows_skip_nothing_and_say_how_many_are_needed(workspace):
    add(workspace, labelled(200))
    workspace.configure({"registry.method": "bm25", "vote.max_error": 0.01})
    votes = workspace.compute("own", "vote/predictions")[0].artifact("vote/predictions")
    assert "at least 299" in votes.summary.values["certificate"]
    assert not any(row["answered"] for row in votes.rows())

import pytest

from epr_assets.config.project import Project
from epr_assets.data.outputs import nearness
from epr_assets.pipeline.checks import learned_from_scores, scores_not_flat
from epr_assets.pipeline.plan import make_plan
from tests.servers import answer, mock_server
from tests.workspace import copycat_lm, demo_rows


def test_nearness_by_values_worked_out_on_paper():
    # Two of three words agree, and two of four pairs, counting those with the start and the end.
    assert nearness("a b c", "a b d") == pytest.approx((2 / 3 + 2 / 4 + 0) / 3)
    assert nearness('{"a": 1}', '{\n "a":1\n}') == 1
    assert nearness("a", "") == nearness("a", "b") == 0


def by_answer(server):
    return {"labels.feedback": "answer", "lm.inference": "chat:a", "server.url": server.url}


def test_a_chat_models_answers_score_the_candidates_once_and_teach_the_surrogate(workspace):
    with copycat_lm() as server:
        planned = make_plan(workspace.pipeline("demo", by_answer(server)), ["lm_scores"])[0].cost
        run, _ = workspace.compute("demo", "epr_plus/surrogate", overrides=by_answer(server))
    examples, sets = run.artifact("examples").all, run.artifact("lm_scores").sets()
    for found in sets:
        assert found.scores == [nearness(examples[found.query].output, examples[at].output) for at in found.candidates]
    assert planned.answers == len(server.requests) == run.resources.models.pairs_scored > 100
    assert all(len(request.body["messages"]) == 3 for request in server.requests)
    assert scores_not_flat(run.context("lm_scores")).passed
    values = run.artifact("epr_plus/surrogate").summary.values
    assert values["regret"] < values["regret_by_chance"]


def test_where_any_example_will_do_the_run_says_so_and_still_trains(workspace):
    rows = dict(demo_rows(60))
    workspace.own(list(rows.items()))
    with mock_server(lambda request: answer(rows[request.body["messages"][-1]["content"]])) as server:
        run, _ = workspace.compute("own", "epr_plus/encoders", overrides=by_answer(server))
    flat = scores_not_flat(run.context("lm_scores"))
    assert not flat.passed
    assert "right with any example" in flat.message
    assert not learned_from_scores(run.context("epr_plus/surrogate")).passed
    assert run.artifact("epr_plus/encoders").summary.curves["loss"][0] > 0


@pytest.mark.parametrize(
    ("table", "methods", "queries"),
    [
        ("", [], 100),
        ("labels.feedback = 'answer'", ["bm25", "epr_plus"], 100),
        ("", ["epr", "epr_plus"], 1000),
        ("registry.method = 'cbr'", [], 1000),
        ("labels.queries = 300", [], 300),
        ("profile = 'full'", [], "all"),
    ],
)
def test_few_queries_are_scored_only_where_no_method_needs_more(tmp_path, table, methods, queries):
    project = Project.parse(f"[datasets.own]\ntrain = 'a.csv'\n{table}", tmp_path)
    assert project.settings("own", methods=methods)["labels.queries"] == queries

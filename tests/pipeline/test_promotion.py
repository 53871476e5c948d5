import pytest

from epr_assets import PromptRetriever
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.server import TrackingServer
from tests.workspace import copycat_lm


def rows(count):
    """BM25 gets these right; an encoder that has hardly trained does not."""
    return [(f"please do job{n % 10} for case{n}", f"label{n % 10}") for n in range(count)]


@pytest.fixture
def project(workspace):
    with copycat_lm() as server:
        workspace.own(rows(150))
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "registry.method": "bm25"})
        yield workspace


def decide(project, overrides=None):
    run, _ = project.compute("own", "promotion", overrides=overrides)
    return registry(project).champion("epr-own"), run.artifact("promotion").summary.values


def registry(project):
    return Registry(TrackingServer(project.home))


def test_a_worse_model_is_not_promoted_and_the_figures_are_in_mlflow(project):
    project.epr("run", "--method", "bm25")
    project.configure({"registry.method": "epr"})
    (result,) = project.json("run", "--method", "epr")["results"]
    with TrackingServer(project.home).connected() as client:
        assert int(client.get_model_version_by_alias("epr-own", "champion").version) == 1
        assert "stays champion" in client.get_model_version("epr-own", "2").tags["promotion"]
        metrics = client.get_run(result["run_id"]).data.metrics
    assert metrics["holdout_challenger"] < metrics["holdout_champion"] == 1


def test_when_new_weights_lose_the_champion_takes_the_new_rows(project):
    decide(project)
    project.own(rows(200))
    project.configure({"registry.method": "epr"})
    champion, summary = decide(project)
    assert (champion, summary["holdout_reindexed"]) == (3, 1)
    served = {hit.input for hit in PromptRetriever.load("models:/epr-own@champion").select("x", 1000)}
    assert served == {example.input for example in project.pipeline("own").data.pool}


def test_a_model_that_is_no_worse_is_promoted_and_a_rollback_holds(project):
    decide(project)
    project.own(rows(170))
    assert decide(project, {"evaluation.size": 3})[0] == 2
    registry(project).promote("epr-own", 1)
    assert decide(project)[0] == 1


def test_going_back_to_earlier_data_is_judged_again(project):
    decide(project)
    project.own(rows(170))
    assert decide(project)[0] == 2
    project.own(rows(150))
    assert decide(project)[0] == 1


def test_an_experiment_replaces_nothing_until_it_is_in_epr_toml(project):
    decide(project)
    champion, summary = decide(project, {"prompt.max_examples": 2})
    assert champion == 1
    assert "not those of epr.toml" in summary["decision"]
    project.configure({"prompt.max_examples": 2})
    assert decide(project)[0] == 2


def test_with_no_holdout_only_the_first_version_is_promoted(project):
    project.configure({"holdout.size": 0})
    assert decide(project, {"prompt.max_examples": 2})[0] == 1
    champion, summary = decide(project)
    assert champion == 1
    assert "no holdout" in summary["decision"]

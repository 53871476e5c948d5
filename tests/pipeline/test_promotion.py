import shutil
from pathlib import Path
from unittest import mock

import pytest

from epr_assets import EprError, PromptRetriever
from epr_assets.config.project import FOR_OWN_DATA
from epr_assets.hashing import fingerprint
from epr_assets.pipeline.promotion import Decision, remove_rows_from_champion
from epr_assets.runtime.corrections import CorrectionsFile
from epr_assets.runtime.example import Example
from epr_assets.tracking.server import TrackingServer
from tests.workspace import Workspace, copycat_lm

CHAMPION = "models:/epr-own@champion"


def rows(count):
    """BM25 gets these right; an encoder that has hardly trained does not."""
    return [(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(count)]


@pytest.fixture
def unnamed(workspace, ready):
    """`registry.method` is left to its default."""
    with copycat_lm() as server:
        workspace.own(rows(150))
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url})
        workspace.requests = server.requests
        yield workspace


@pytest.fixture
def project(unnamed):
    unnamed.configure({"registry.method": "bm25"})
    return unnamed


def decide(project, overrides=None, methods=()):
    pipeline, _ = project.compute("own", "promotion", overrides=overrides, methods=methods)
    return pipeline.registry.champion(), pipeline.artifact("promotion").summary.values


def served(uri=CHAMPION):
    return {(hit.input, hit.output) for hit in PromptRetriever.load(uri).select("x", 1000)}


def test_a_worse_model_is_not_promoted_and_the_figures_are_in_mlflow(project):
    decide(project)
    project.configure({"registry.method": "epr"})
    printed = project.json("run", "--method", "epr")
    assert [(one["version"], one["champion"], one["decision"], one["promoted"]) for one in printed["promotions"]] == [
        (2, 1, "champion", False)
    ]
    with TrackingServer(project.home).connected() as client:
        assert int(client.get_model_version_by_alias("epr-own", "champion").version) == 1
        assert "version 1 stayed champion" in client.get_model_version("epr-own", "2").tags["promotion"]
        metrics = client.get_run(printed["results"][0]["run_id"]).data.metrics
    assert metrics["holdout_challenger"] < metrics["holdout_reindexed"] == 1


def test_when_new_weights_lose_the_champion_takes_the_new_rows_and_its_run_describes_them(project):
    decide(project)
    project.own(rows(200))
    project.configure({"registry.method": "epr"})
    champion, summary = decide(project)
    assert (champion, summary["outcome"], summary["holdout_reindexed"]) == (3, "reindexed", 1)
    assert served() == set(rows(200))
    pipeline = project.pipeline("own")
    with TrackingServer(project.home).connected() as client:
        run = client.get_run(client.get_model_version("epr-own", "3").run_id)
    assert (pipeline.registry.method(3), run.data.tags["data_fingerprint"]) == (
        "bm25",
        pipeline.fingerprint("examples"),
    )
    assert run.data.metrics["pool_size"] == len(pipeline.artifact("examples").pool)


def test_corrected_answers_are_served_however_many_they_are(project):
    decide(project)
    corrected = [(text, f"right {output}" if n < 90 else output) for n, (text, output) in enumerate(rows(150))]
    project.own(corrected)
    decide(project)
    assert served() == set(corrected)


def test_a_file_whose_outputs_slipped_by_a_row_stops_the_run(project):
    decide(project)
    project.own([(text, output) for (text, _), (_, output) in zip(rows(150), rows(151)[1:], strict=True)])
    with pytest.raises(EprError, match=r"100%\) have another output"):
        decide(project)
    assert served() == set(rows(150))


def test_rows_that_do_clear_harm_fail_the_run_until_they_are_accepted_but_removed_rows_leave(project):
    project.own(rows(250))
    decide(project)
    # Each holdout input gets a close match with a wrong output, so that neither encoder passes with the new rows.
    spoilt = [(f"{text} {word}", "wrong") for text, _ in project_holdout(project) for word in ("now", "too", "also")]
    project.own([*rows(250)[1:], *spoilt])
    stopped = project.epr("run", "--method", "bm25", code=2)
    assert "clear harm on the holdout (-" in stopped.stderr
    assert "registry.margin=1" in stopped.stderr
    assert served() == set(rows(250)[1:])
    decide(project, {"registry.margin": 1})
    assert served() == {*rows(250)[1:], *spoilt}
    assert decide(project)[1]["promoted"] == 0


def test_restoring_the_file_after_a_refusal_brings_the_removed_rows_back(project):
    decide(project)
    project.own(rows(150)[1:])
    remove_rows_from_champion(project.pipeline("own").context("promotion"))
    assert served() == set(rows(150)[1:])
    project.own(rows(150))
    decide(project)
    assert served() == set(rows(150))


def test_rows_that_corrections_remove_are_no_sign_of_a_file_cut_short(project):
    decide(project)
    corrections = CorrectionsFile(project.folder / "own.corrections.jsonl")
    for text, output in rows(150)[:70]:
        corrections.remove(Example(text, output).id)
    decide(project)
    assert served("models:/epr-own/2") == set(rows(150)[70:])


def test_an_encoder_that_learned_from_the_calibration_rows_is_never_certified(project):
    project.configure({"registry.method": "epr"})
    decide(project)
    project.configure({"vote.max_error": 0.2})
    registry = project.pipeline("own").registry
    with mock.patch("epr_assets.pipeline.promotion.decide", return_value=Decision("reindexed", "it was better")):
        assert decide(project)[0] == 3
    assert [registry.load(version).packer.certificate is None for version in (2, 3)] == [False, True]


def project_holdout(project):
    return [(example.input, example.output) for example in project.pipeline("own").artifact("examples").holdout]


def test_a_file_that_lost_much_of_itself_stops_until_a_person_says_so(project):
    decide(project)
    project.own(rows(60))
    stopped = project.epr("run", "--method", "bm25", code=2)
    assert "registry.max_removed=1" in stopped.stderr
    assert "95% interval" in stopped.stdout
    assert len(served()) > 100
    decide(project, {"registry.max_removed": 1})
    assert served() <= set(rows(60))
    assert project.compute("own", "promotion")[1] == []


def test_bm25_is_served_for_a_clearly_worse_method_until_that_is_named(unnamed, monkeypatch):
    # epr_plus gets these rows right, so the default is made a method that does not.
    monkeypatch.setitem(FOR_OWN_DATA, "registry.method", "epr")
    said = unnamed.epr("run", "--method", "epr").stdout
    assert "clearly worse than bm25" in said
    assert "The champion is version 2 (bm25)." in said
    unnamed.configure({"registry.method": "epr"})
    champion, summary = decide(unnamed)
    assert (champion, "clearly worse than bm25" in summary["warning"]) == (1, True)


def test_a_model_that_is_no_worse_is_promoted_and_a_rollback_holds_and_is_told(project):
    decide(project)
    project.own(rows(170))
    assert decide(project)[0] == 2
    registry = project.pipeline("own").registry
    registry.promote(1)
    assert "The champion is version 1 (bm25)." in project.epr("run", "--method", "bm25").stdout
    assert "version 2 replaced version 1" in registry.tags(2)["promotion"]
    with TrackingServer(project.home).connected() as client:
        client.delete_model_version("epr-own", "2")
    assert decide(project)[0] == 1


def test_going_back_to_earlier_data_is_judged_again(project):
    decide(project)
    project.own(rows(170))
    assert decide(project)[0] == 2
    project.own(rows(150))
    assert decide(project)[0] == 1


@pytest.mark.parametrize(("overrides", "methods"), [({"prompt.max_examples": 2}, []), ({}, ["bm25", "cbr"])])
def test_an_experiment_replaces_no_champion(project, overrides, methods):
    decide(project)
    project.own(rows(170))
    champion, summary = decide(project, overrides, methods)
    assert (champion, summary["outcome"], served()) == (1, "unchanged", set(rows(150)))
    decide(project)
    assert served() == set(rows(170))


def test_an_experiment_that_names_the_method_is_served_until_the_next_plain_run(project):
    decide(project)
    assert decide(project, {"prompt.max_examples": 2, "registry.method": "bm25"})[0] == 2
    assert decide(project)[0] == 1


def test_a_setting_that_is_edited_and_put_back_is_served_each_time(project):
    for count in (3, 2, 3):
        project.configure({"prompt.max_examples": count})
        decide(project)
        assert PromptRetriever.load(CHAMPION).prompt("x").count("\n") == count


def test_a_rollback_to_removed_rows_draws_a_warning(project):
    decide(project)
    project.own(rows(150)[1:])
    decide(project)
    project.pipeline("own").registry.promote(1)
    printed = project.json("run", "--method", "bm25")
    assert [(one["decision"], one["champion"]) for one in printed["promotions"]] == [("unchanged", 1)]
    assert [warning for warning in printed["warnings"] if "have left the file: 1." in warning]


def test_with_no_holdout_new_rows_are_served(project):
    project.configure({"holdout.size": 0})
    decide(project)
    project.own(rows(170))
    assert ("no holdout" in decide(project)[1]["decision"], served()) == (True, set(rows(170)))


def test_an_input_that_is_too_long_counts_as_wrong_and_is_named(project, caplog):
    project.configure({"lm.inference": "completions:copycat"})
    project.write_table("dev.csv", [*rows(300)[-3:], ("long dev " * 2000, "label0")])
    project.own(rows(150), dev="dev.csv")
    decide(project)
    project.own([*rows(150), *((f"long{n} " * 2000, "label0") for n in range(40))], dev="dev.csv")
    ran = project.epr("run", "--method", "bm25", "--json")
    pipeline = project.pipeline("own")
    holdout, decided = pipeline.artifact("examples").holdout, pipeline.artifact("promotion").summary
    too_long = [example for example in holdout if example.input.startswith("long")]
    assert len(decided.tables["too_long"]) == len(too_long) > 0
    assert decided.values["holdout_challenger"] == pytest.approx(1 - len(too_long) / len(holdout))
    assert (pipeline.artifact("bm25/evaluation").results[0].row["value"], "'long dev long" in ran.stderr) == (
        0.75,
        True,
    )


def test_a_champion_can_be_judged_by_an_lm_with_a_shorter_context(project, tmp_path):
    from tests.tiny_models import save_tiny_lm

    project.configure({"prompt.max_examples": 8})
    decide(project)
    project.configure({"lm.inference": save_tiny_lm(tmp_path / "short", "gpt2", context=100)})
    assert decide(project)[0] == 2


def model_folder(client):
    return Path(client.get_model_version_download_uri("epr-own", "1").removeprefix("file://"))


@pytest.mark.parametrize(
    "lose",
    [
        lambda client: client.delete_model_version("epr-own", "1"),
        lambda client: client.delete_registered_model("epr-own"),
        lambda client: client.delete_registered_model_alias("epr-own", "champion"),
        lambda client: shutil.rmtree(model_folder(client)),
        lambda client: (model_folder(client) / "data/retriever/pool.json").write_text("cut"),
    ],
    ids=["version", "model", "alias", "all files", "one file"],
)
def test_what_mlflow_has_lost_is_registered_and_served_again(project, lose):
    decide(project)
    with TrackingServer(project.home).connected() as client:
        lose(client)
    with pytest.raises(EprError, match="epr run"):
        served()
    champion, summary = decide(project)
    assert champion == summary["version"]
    assert served() == set(rows(150))


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_serves_from_its_own_folder(project, tmp_path_factory, monkeypatch, move):
    decide(project)
    before, folder = served(), tmp_path_factory.mktemp("new") / "my project"
    move(project.folder, folder)
    shutil.rmtree(project.home.root, ignore_errors=True)
    monkeypatch.chdir(folder)
    assert served() == before
    moved = Workspace(folder, project.settings)
    moved.own(rows(170))
    assert decide(moved)[0] == 2
    assert not project.home.root.exists()


def test_all_rows_can_be_served_and_are_left_out_when_the_champion_is_judged(project):
    decide(project)
    assert served() == set(rows(150))
    project.own(rows(250))
    project.requests.clear()
    champion, summary = decide(project)
    assert (champion, served()) == (2, set(rows(250)))
    assert summary["holdout_n"] > 15
    asked = [[turn["content"] for turn in request.body["messages"]] for request in project.requests]
    assert asked
    assert not [turns for turns in asked if turns[-1] in turns[:-1]]

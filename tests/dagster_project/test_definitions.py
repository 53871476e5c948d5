from dataclasses import replace

import dagster as dg
import pytest

from dagster_project.definitions import defs
from dagster_project.instance import open_instance
from epr_assets.rows import read_rows, write_rows
from tests.workspace import demo_rows


def upstream(*keys):
    graph = defs().resolve_asset_graph()
    return {
        found.to_user_string() for found in dg.AssetSelection.assets(*keys).upstream(include_self=False).resolve(graph)
    }


def test_lineage_is_true(workspace):
    assert upstream("bm25/prompts") == {"examples", "evaluation_set"}
    assert upstream("cbr/faiss_index") == {"examples", "candidate_sets", "cbr/labels", "cbr/encoders"}
    assert {"lm_scores", "epr/labels", "epr/encoders", "epr/faiss_index"} < upstream("promotion")
    workspace.configure({"registry.method": "bm25"})
    assert upstream("promotion") == {"examples", "registered_model"}


@pytest.mark.parametrize("method", ["epr", "sbert"])
@pytest.mark.parametrize("job", ["train", "compare", "paper_tables"])
def test_a_job_needs_no_asset_outside_itself(workspace, job, method):
    workspace.configure({"registry.method": method})
    keys = {key.to_user_string() for key in defs().resolve_job_def(job).asset_layer.selected_asset_keys}
    assert upstream(*keys) <= keys


def test_a_users_dataset_is_a_partition_with_its_schedule_and_sensor(workspace):
    workspace.own(demo_rows(20), schedule="0 3 * * *", watch=True)
    loaded = defs()
    dg.Definitions.validate_loadable(loaded)
    partitions = loaded.resolve_job_def("train").partitions_def.get_partition_keys()
    assert partitions == ["demo", "break", "mtop", "smcalflow", "own"]
    assert loaded.resolve_schedule_def("own_schedule").cron_schedule == "0 3 * * *"


def test_materialize_all_skips_costly_methods_unless_the_launchpad_names_them(finished):
    config = {"resources": {"settings": {"config": {"evaluation": {"costly_methods": ["lm_oracle"]}}}}}
    result = defs().resolve_job_def("paper_tables").execute_in_process(config, partition_key="demo")
    keys = [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]
    assert keys[-1] == "report"
    assert {"lm_oracle/evaluation", "cbr/evaluation", "epr/embedding_map"} < set(keys)
    assert not [key for key in keys if key.startswith(("brute_force", "any_correct"))]
    assert {check.check_name for check in result.get_asset_check_evaluations() if check.passed} == {
        "no_own_candidate",
        "labels_disjoint",
        "index_covers_pool",
        "within_budget",
    }


def test_a_materialization_shows_its_figures_fingerprint_and_mlflow_run(finished):
    with open_instance(finished.home) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["epr", "encoders"])).asset_materialization
    run_id = next(row["run_id"] for row in finished.first_run["results"] if row["method"] == "epr")
    assert event.partition == "demo"
    assert event.tags["dagster/data_version"] == finished.pipeline().fingerprint("epr/encoders")
    assert {"recall_at_5", "recall_at_5_untrained", "loss_curve", "seconds"} < set(event.metadata)
    assert event.metadata["mlflow_run"].url.endswith(run_id)


@pytest.mark.parametrize(
    ("key", "file", "spoil"),
    [
        ("candidate_sets", "sets.parquet", lambda row: {"candidates": [row["query"]]}),
        ("epr/labels", "labels.parquet", lambda row: {"negatives": row["positives"]}),
        ("bm25/prompts", "prompts.parquet", lambda row: {"tokens": 2040}),
    ],
)
def test_each_check_finds_a_violation(finished, tmp_path, monkeypatch, key, file, spoil):
    run = finished.pipeline()
    first, *rest = read_rows(run.artifact(key).path / file)
    write_rows(tmp_path / file, [first | spoil(first), *rest])
    spoilt = replace(run.artifact(key), path=tmp_path)
    monkeypatch.setattr(run, "artifact", lambda _: spoilt)
    assert run.steps[key].check.violations(run) == 1


def test_the_index_check_finds_a_missing_vector(finished):
    run = finished.pipeline()
    run.artifact("epr/faiss_index")
    run.data.pool.append(run.data.holdout[0])
    assert run.steps["epr/faiss_index"].check.violations(run) == 1


def test_a_schedule_runs_only_what_has_changed_and_says_why_not(workspace):
    workspace.configure({"registry.method": "bm25"})
    workspace.own(demo_rows(40), schedule="0 3 * * *")

    def tick():
        loaded = defs()
        with open_instance(workspace.home) as instance:
            context = dg.build_schedule_context(instance, repository_def=loaded.get_repository_def())
            return loaded.resolve_schedule_def("own_schedule").evaluate_tick(context)

    (request,) = tick().run_requests
    assert request.partition_key == "own"
    assert dg.AssetKey("promotion") in request.asset_selection
    workspace.epr("run")
    workspace.own(demo_rows(40)[::-1], schedule="0 3 * * *")
    assert tick().skip_message.startswith("Nothing has changed")
    workspace.configure({"prompt.max_examples": 2})
    assert tick().run_requests

import dagster as dg
import pytest

from dagster_project.definitions import defs
from dagster_project.instance import open_instance
from dagster_project.runner import Runner
from epr_assets.pipeline.graph import all_steps, direct_needs
from epr_assets.pipeline.pipeline import Resources
from epr_assets.settings import FIELDS
from tests.servers import answer, fault, mock_server
from tests.workspace import demo_rows

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def upstream(*keys):
    graph = defs().resolve_asset_graph()
    return {
        found.to_user_string() for found in dg.AssetSelection.assets(*keys).upstream(include_self=False).resolve(graph)
    }


def launch(job, dataset, settings=None, **options):
    config = QUIET | {"resources": {"settings": {"config": settings or {}}}}
    return defs().resolve_job_def(job).execute_in_process(config, partition_key=dataset, **options)


def materialized(result):
    return [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]


def test_lineage_is_true(workspace):
    assert upstream("bm25/prompts") == {"examples", "evaluation_set"}
    assert upstream("cbr/faiss_index") == {"examples", "candidate_sets", "cbr/labels", "cbr/encoders"}
    assert {"lm_scores", "epr/labels", "epr/encoders", "epr/faiss_index"} < upstream("promotion")
    workspace.configure({"registry.method": "bm25"})
    assert upstream("promotion") == {"examples", "registered_model"}


def test_each_asset_declares_the_deps_that_its_step_is_handed(workspace):
    graph, steps = defs().resolve_asset_graph(), all_steps("epr")
    for key in steps:
        node = graph.get(dg.AssetKey(key.split("/")))
        assert {parent.to_user_string() for parent in node.parent_keys} == set(direct_needs(steps, key) or ["source"])
        assert node.description.endswith(".")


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


@pytest.mark.slow
def test_materialize_all_skips_costly_methods_unless_the_launchpad_names_them(finished):
    keys = materialized(launch("paper_tables", "demo", {"evaluation": {"costly_methods": ["lm_oracle"]}}))
    assert keys[-1] == "report"
    assert {"lm_oracle/evaluation", "cbr/evaluation", "epr/embedding_map"} < set(keys)
    assert not [key for key in keys if key.startswith(("brute_force", "any_correct"))]


@pytest.mark.parametrize(("job", "last"), [("train", "promotion"), ("compare", "report")])
def test_a_job_trains_only_the_partitions_own_method(workspace, ready, job, last):
    workspace.own(demo_rows(40), registry={"method": "sbert"})
    keys = materialized(launch(job, "own"))
    assert {"sbert/faiss_index", "promotion", last} <= set(keys)
    assert not [key for key in keys if key.startswith(("epr", "lm_scores", "candidate_sets"))]


@pytest.mark.parametrize(
    ("job", "selected", "queries"),
    [
        ("compare", None, 100),
        ("compare", "epr/labels epr_plus/surrogate promotion", 100),
        ("paper_tables", None, 1000),
        ("__ASSET_JOB", "lm_scores cbr/labels", 1000),
        ("__ASSET_JOB", "lm_scores epr/labels", 1000),
        ("__ASSET_JOB", "lm_scores epr_plus/surrogate", 100),
    ],
)
def test_a_run_from_the_ui_scores_as_many_queries_as_its_methods_need(workspace, job, selected, queries):
    del workspace.settings["labels.queries"]
    workspace.own(demo_rows(20), default_method="epr_plus", few_scores=True)
    keys = selected and {dg.AssetKey(key.split("/")) for key in selected.split()}
    run = dg.DagsterRun(job, tags={"dagster/partition": "own"}, asset_selection=keys)
    settings = Runner(run, {}, Resources.at(workspace.home)).pipeline.settings
    assert (settings["labels.queries"], settings["registry.method"]) == (queries, "epr_plus")


def test_epr_run_launches_the_job_that_the_ui_has(finished):
    with open_instance(finished.home) as instance:
        assert instance.get_runs(ascending=True, limit=1)[0].job_name == "compare"


def test_the_launchpad_knows_each_settings_type_and_description(workspace):
    fields = defs().resources["settings"].config_schema.config_type.fields
    assert all(fields[key].description.startswith(field.description) for key, field in FIELDS.items())
    assert fields["evaluation.size"].config_type.inner_type.given_name == "Size"
    for key, value in {"training.epochs": "many", "labels.score_stop": 3, "evaluation.sise": 3}.items():
        with pytest.raises(dg.DagsterInvalidConfigError, match=key):
            launch("compare", "demo", {key: value})


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({}, 8),
        ({"evaluation.size": 3, "training.learning_rate": "1e-4", "lm.inference": None}, 3),
        ({"evaluation": {"size": 4}, "server.fields": {"kwargs": {"think": False}}, "server.revision": "2"}, 4),
    ],
)
def test_the_launchpad_takes_a_key_dotted_or_nested(workspace, settings, size):
    result = launch("compare", "demo", settings, asset_selection=[dg.AssetKey("evaluation_set")])
    assert result.asset_materializations_for_node("evaluation_set")[0].metadata["dagster/row_count"].value == size


def test_a_materialization_shows_its_figures_table_fingerprint_and_mlflow_run(finished):
    with open_instance(finished.home) as instance:
        encoders, labels = (
            instance.fetch_materializations(dg.AssetKey(["epr", name]), 1, ascending=True)
            .records[0]
            .asset_materialization
            for name in ("encoders", "labels")
        )
    run_id = next(row["run_id"] for row in finished.first_run["results"] if row["method"] == "epr")
    assert encoders.partition == "demo"
    assert encoders.tags["dagster/data_version"] == finished.pipeline().fingerprint("epr/encoders")
    assert {"recall_at_5", "recall_at_5_untrained", "loss_curve", "seconds"} < set(encoders.metadata)
    assert encoders.metadata["mlflow_run"].url.endswith(run_id)
    columns = labels.metadata["dagster/column_schema"].schema.columns
    assert [column.name for column in columns] == ["query", "positives", "negatives"]
    assert labels.metadata["dagster/row_count"].value == labels.metadata["labelled_queries"].value
    assert len(labels.metadata["first_rows"].records) == 5


def test_failed_checks_warn_and_stop_nothing(workspace, ready):
    workspace.write_table("dev.csv", demo_rows(40)[:5])
    workspace.own(demo_rows(40), dev="dev.csv")
    with mock_server(lambda request: answer("on and on " * 20)) as server:
        workspace.configure({"lm.inference": "chat:x", "server.url": server.url, "registry.method": "bm25"})
        result = launch("compare", "own")
    failed = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert {check.check_name for check in failed} == {"inputs_not_in_pool", "answers_not_cut_off"}
    assert {check.severity for check in failed} == {dg.AssetCheckSeverity.WARN}
    assert materialized(result)[-1] == "report"


@pytest.mark.parametrize(("status", "succeeds"), [(503, True), (401, False)])
def test_only_a_served_lms_passing_errors_are_retried(workspace, ready, status, succeeds):
    with mock_server(lambda request: fault(status, "no") if len(server.requests) <= 2 else answer("x")) as server:
        served = {"lm.inference": "chat:x", "server.url": server.url, "server.retries": 1, "server.concurrency": 1}
        workspace.configure(served)
        workspace.epr("run", "--method", "random", code=0 if succeeds else 2)
    assert len(server.requests) == (2 + 8 if succeeds else 1)

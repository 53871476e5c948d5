import dagster as dg
import pytest

from dagster_project.definitions import defs
from dagster_project.instance import forget_errors, open_instance
from epr_assets.hashing import fingerprint
from epr_assets.settings import FIELDS
from tests.servers import answer, fault, mock_server
from tests.workspace import copycat_lm, demo_rows

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def names(keys):
    return {key.to_user_string() for key in keys}


def upstream(*keys):
    return names(dg.AssetSelection.assets(*keys).upstream(include_self=False).resolve(defs().resolve_asset_graph()))


def held_by(job):
    return names(defs().resolve_job_def(job).asset_layer.selected_asset_keys)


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


def test_what_a_users_dataset_needs_stands_apart_from_the_papers_other_methods(workspace):
    workspace.own(demo_rows(20), schedule="0 3 * * *", watch=True)
    loaded = defs()
    dg.Definitions.validate_loadable(loaded)
    specs = {spec.key.to_user_string(): spec for spec in loaded.resolve_all_asset_specs()}
    shown = {key for key, spec in specs.items() if not spec.group_name.startswith("other_methods/")}
    assert shown == held_by("compare") | {"source"}
    groups = [specs[f"{method}/evaluation"].group_name for method in ("epr_plus", "bm25", "epr", "cbr")]
    assert groups == ["epr_plus", "baselines/bm25", "other_methods/epr", "other_methods/cbr"]
    assert all(spec.description.endswith(".") for spec in specs.values())
    assert specs["report"].partitions_def.get_partition_keys() == ["demo", "break", "mtop", "smcalflow", "own"]
    assert loaded.resolve_schedule_def("own_schedule").cron_schedule == "0 3 * * *"


@pytest.mark.parametrize("method", ["epr", "sbert"])
def test_a_job_needs_no_asset_outside_itself(workspace, method):
    workspace.configure({"registry.method": method})
    for keys in map(held_by, ["train", "compare", "paper_tables"]):
        assert upstream(*keys) <= keys


def test_a_costly_method_can_be_materialized_only_once_epr_toml_names_it(workspace):
    def costly(keys):
        return {key.partition("/")[0] for key in keys} & {"brute_force", "lm_oracle", "any_correct_oracle"}

    graph = defs().resolve_asset_graph()
    assert len(costly(names(graph.get_all_asset_keys()))) == 3
    assert costly(names(graph.materializable_asset_keys) | held_by("paper_tables")) == set()
    workspace.configure({"evaluation.costly_methods": ["lm_oracle"]})
    assert costly(held_by("paper_tables")) == {"lm_oracle"}


def test_a_job_runs_all_that_it_holds_and_refuses_a_dataset_that_needs_more(ready):
    ready.own(demo_rows(40), registry={"method": "bm25"})
    assert materialized(launch("train", "own")) == ["examples", "registered_model", "promotion"]
    assert held_by("train") == {"examples", "registered_model", "promotion"}
    with pytest.raises(dg.Failure, match=r"epr/faiss_index\. Select those too, or launch the job demo_update"):
        launch("train", "demo")
    assert not list(ready.pipeline().store.folders("demo"))


@pytest.mark.slow
def test_materialize_all_registers_the_method_of_each_dataset(ready):
    ready.own(demo_rows(40))
    for dataset, method in {"own": "epr_plus", "demo": "epr"}.items():
        job = defs().resolve_implicit_global_asset_job_def()
        keys = materialized(job.execute_in_process(QUIET, partition_key=dataset))
        assert (set(keys), keys[-1]) == (held_by("paper_tables") | {"registered_model", "promotion"}, "report")
        registry = ready.pipeline(dataset).registry
        assert [registry.method(version) for version in registry.versions()] == [method]
    assert not ready.json("plan", "own", "demo")["assets"]


def test_paper_tables_scores_as_many_queries_as_the_papers_methods_need(workspace):
    del workspace.settings["labels.queries"]
    workspace.own(demo_rows(20))
    result = launch("paper_tables", "own", asset_selection=[dg.AssetKey("examples")])
    assert (
        result.asset_materializations_for_node("examples")[0].metadata["overridden_settings"].text == "labels.queries"
    )


def test_the_launchpad_describes_each_setting_and_names_the_nearest_to_a_mistyped_one(workspace):
    fields = defs().resources["settings"].config_schema.config_type.fields
    assert all(fields[key].description.startswith(field.description) for key, field in FIELDS.items())
    for settings, message in [
        ({"evaluation.sise": 3}, "Unknown setting 'evaluation.sise'. Did you mean 'evaluation.size'?"),
        ({"evaluaton": {"size": 3}}, "Did you mean 'evaluation.size'?"),
        ({"training.epochs": "many"}, "Bad value for training.epochs"),
    ]:
        with pytest.raises(dg.DagsterInvalidConfigError) as refused:
            launch("compare", "demo", settings)
        assert message in str(refused.value)
        assert len(str(refused.value)) < 200


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"evaluation.size": 3, "training.learning_rate": "1e-4", "lm.inference": None}, 3),
        ({"evaluation": {"size": 4}, "server.fields": {"kwargs": {"think": False}}, "server.revision": "2"}, 4),
    ],
)
def test_the_launchpad_takes_a_key_dotted_or_nested(workspace, settings, size):
    result = launch("compare", "demo", settings, asset_selection=[dg.AssetKey("evaluation_set")])
    assert result.asset_materializations_for_node("evaluation_set")[0].metadata["dagster/row_count"].value == size


def test_a_materialization_shows_its_figures_table_fingerprint_and_mlflow_run(finished):
    with open_instance(finished.home) as instance:
        assert instance.get_runs(ascending=True, limit=1)[0].job_name == "compare"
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


def test_failed_checks_warn_and_stop_nothing(ready):
    """BM25 finds each row's label by its one real word. An encoder that has hardly trained does not."""
    ready.own([(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(200)])
    with copycat_lm() as server:
        ready.configure({"lm.inference": "chat:copycat", "server.url": server.url, "evaluation.size": 20})
        ready.configure({"registry.method": "dr_bm25", "evaluation.baselines": [], "holdout.size": 0})
        result = launch("compare", "own")
    (check,) = (one for one in result.get_asset_check_evaluations() if one.check_name == "not_worse_than_bm25")
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert check.description.startswith("Against bm25: worse")
    assert materialized(result)[-1] == "report"


def test_history_holds_a_users_row_only_in_an_error_and_a_purge_deletes_that(ready):
    def is_in_history(word):
        with open_instance(ready.home) as instance:
            return any(word in repr(instance.all_logs(run.run_id)) for run in instance.get_runs())

    ready.own([(f"sesame {text}", f"sesame {output}") for text, output in demo_rows(40)], dev="own.csv")
    assert any("inputs are in the pool" in warning for warning in ready.json("run")["warnings"])
    assert not is_in_history("sesame")
    with mock_server(lambda request: fault(400, "cannot answer sesame")) as server:
        ready.epr(
            "run", "--method", "bm25", "--set", "lm.inference=chat:x", "--set", f"server.url={server.url}", code=2
        )
    assert is_in_history("sesame")
    forget_errors(ready.home)
    assert (is_in_history("sesame"), is_in_history("promotion")) == (False, True)


@pytest.mark.parametrize(
    ("status", "faults", "code", "requests"), [(503, 2, 0, 2 + 8), (503, 9, 2, 3 * 2), (401, 9, 2, 1)]
)
def test_only_a_served_lms_passing_errors_are_retried(ready, monkeypatch, status, faults, code, requests):
    monkeypatch.setattr("dagster_project.runner._RETRY_SECONDS", (0, 0))
    with mock_server(lambda request: fault(status, "no") if len(server.requests) <= faults else answer("x")) as server:
        served = {"lm.inference": "chat:x", "server.url": server.url, "server.retries": 1, "server.concurrency": 1}
        ready.configure(served)
        ready.epr("run", "--method", "random", code=code)
    assert len(server.requests) == requests

"""What users stored with an earlier release opens in this one.

Each archive is a project that such a release wrote in another folder, with tiny models and synthetic data.
`expected.json` has what that release gave. Archives are added, and never written again.

| archive           | holds                                                                                      |
|-------------------|--------------------------------------------------------------------------------------------|
| `format-N`        | a home without MLflow, and saved retrievers: `epr`, `bm25`, `sbert`, from 3 a classifier   |
| `format-1-mlflow` | versions of `epr_plus`, `epr` (the champion) and `bm25`, each with that release's source   |
| `format-2-mlflow` | three datasets, one a chat log of two customers; their versions; Dagster's history; saves  |
"""

import csv
import json
import stat
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from epr_assets import EprError, PromptRetriever, files
from epr_assets.config.project import Project
from epr_assets.report.contents import collect
from epr_assets.runtime.retriever import Retriever
from epr_assets.store import Store
from epr_assets.tracking.server import TrackingServer
from tests.searching import holders

ASKED = "lock the shed"


def archives(*names):
    return pytest.mark.parametrize("project", names, indirect=True)


def versions(project):
    """The address of each registered version, with the prompt that it gave."""
    found = project.expected["prompts"].items()
    return {f"models:/epr-{name if '/' in name else f'own/{name}'}": prompt for name, prompt in found}


@pytest.mark.parametrize(
    ("project", "method"),
    [*product(["format-1", "format-2", "format-3"], ["epr", "bm25", "sbert"]), ("format-3", "labels")],
    indirect=["project"],
)
def test_a_saved_retriever_loads_untouched_and_makes_its_prompt_also_once_saved_again(project, method):
    before = files.checksums(folder := Path(f"saved-{method}"))
    retriever = PromptRetriever.load(folder)
    assert files.checksums(folder) == before
    retriever.save(folder)
    assert json.loads((folder / "retriever.json").read_text())["format"] == files.FORMAT
    assert not [path for path in folder.rglob("*") if path.suffix in (".parquet", ".safetensors")]
    for each in (retriever, Retriever.load(folder)):
        assert each.prompt(ASKED) == project.expected["prompts"][method]


@archives("format-2")
@pytest.mark.parametrize("method", ["epr", "sbert"])
def test_a_saved_encoder_still_reads_the_input_beside_a_long_context(project, method):
    folder = Path(f"saved-{method}")
    pool, manifest = (json.loads((folder / name).read_text()) for name in ("pool.json", "retriever.json"))
    pool["context"][0] = "at home"
    (folder / "pool.json").write_text(json.dumps(pool))
    manifest["checksums"]["pool.json"] = files.checksums(folder)["pool.json"]
    (folder / "retriever.json").write_text(json.dumps(manifest))
    retriever = PromptRetriever.load(folder)
    one, other = (retriever.select(text, context="the hall " * 900) for text in (ASKED, "dim the lamp"))
    assert one != other


@archives("format-2-mlflow")
def test_a_saved_retriever_keeps_its_edits_scopes_and_tools(project):
    assert PromptRetriever.load("saved-edited").prompt(ASKED) == project.expected["edited"]
    chats = PromptRetriever.load("saved-chats")
    assert chats.messages("book a room", scope="alder") == project.expected["chat"]["messages"]
    assert chats.tools_for("alder") == project.expected["chat"]["tools"]


@archives("format-1", "format-2")
def test_converting_a_damaged_retriever_does_not_hide_the_damage(project):
    Path("saved-bm25/tokenizer.json").write_text("{}")
    with pytest.raises(EprError, match=r"tokenizer\.json is missing or damaged"):
        PromptRetriever.load("saved-bm25")


@archives("format-1-mlflow", "format-2-mlflow")
def test_registered_versions_give_their_prompts_and_loading_writes_nothing_to_the_moved_project(project):
    before = files.checksums(project.folder)
    assert {uri: PromptRetriever.load(uri).prompt(ASKED) for uri in versions(project)} == versions(project)
    assert PromptRetriever.load("models:/epr-own@champion").prompt(ASKED) in versions(project).values()
    assert files.checksums(project.folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project", "first"),
    [("format-1-mlflow", "pass"), ("format-1-mlflow", "import epr_assets"), ("format-2-mlflow", "import epr_assets")],
    indirect=["project"],
)
def test_after_the_upgrade_pyfunc_gives_them_too_whichever_source_is_imported_first(project, first):
    Project.load()
    with (server := TrackingServer(project.home)).connected(writing=True):
        pass
    program = f"""
import json, mlflow, pandas
{first}
mlflow.set_tracking_uri({server.uri!r})
asked = pandas.DataFrame({{"input": [{ASKED!r}]}})
models = {{uri: mlflow.pyfunc.load_model(uri) for uri in {list(versions(project))}}}
print(json.dumps({{uri: model.predict(asked)[0]["prompt"] for uri, model in models.items()}}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == versions(project)


@archives("format-1", "format-2")
def test_the_upgrade_closes_the_home_and_keeps_the_registered_method(project):
    project.home.root.chmod(0o750)
    assert Project.load().settings("own").registry.method == "epr"
    assert stat.S_IMODE(project.home.root.stat().st_mode) == 0o700


@archives("format-1", "format-2", "format-3")
def test_a_home_opens_whole_and_its_scores_and_answers_are_not_bought_again(project):
    store = Store(project.home.artifacts)
    assert [found.is_whole() for found in store.stored()] == [True] * project.expected["artifacts"]
    tables = collect(store)
    assert [result.row for table in tables for result in table.results] == project.expected["results"]
    files.remove(project.home.artifacts)
    pipeline, _ = project.compute("own", "lm_scores", "bm25/predictions")
    assert pipeline.artifact("lm_scores").summary.values["pairs"] > 100
    assert pipeline.resources.models.pairs_scored == 0
    assert [lm["sent_to_lm"] for lm in pipeline.artifact("bm25/predictions").summary.tables["lms"]] == [0]


@archives("format-1-mlflow")
def test_mlflow_shows_a_methods_own_figures_again_where_format_1_logged_those_of_bm25_over_them(project):
    earlier = {row["method"]: row for row in project.expected["results"]}
    with TrackingServer(project.home).connected() as client:

        def shown(method):
            metrics = client.get_run(earlier[method]["run_id"]).data.metrics
            return metrics["scatter_lm"], metrics["scatter_lm_high"]

        assert shown("epr_plus") == shown("bm25")
        Project.load()
        assert {method: shown(method) for method in earlier} == {
            method: (row["value"], row["high"]) for method, row in earlier.items()
        }


@pytest.mark.slow
@archives("format-1-mlflow", "format-2-mlflow")
def test_the_next_run_buys_no_score_judges_against_the_old_champion_and_reports_the_old_results(project):
    champion = PromptRetriever.load("models:/epr-own@champion", follow=3600)
    printed = project.json("run", "own")
    pipeline = project.pipeline("own")
    assert pipeline.settings.registry.method == "epr_plus"
    assert pipeline.artifact("lm_scores").summary.values["pairs_sent_to_lm"] == 0
    assert "holdout_reindexed" in pipeline.artifact("promotion").summary.values
    again, earlier = ({row["method"]: row["value"] for row in one["results"]} for one in (printed, project.expected))
    assert again["bm25"] == earlier["bm25"]
    with (project.home.report / "results.csv").open(encoding="utf-8-sig") as file:
        assert set(earlier.items()) <= {(row["method"], float(row["value"])) for row in csv.DictReader(file)}
    assert champion.refresh()
    assert len(champion.select(ASKED, 1000)) == len(Path("own.csv").read_text().splitlines()) - 1


@pytest.mark.slow
@archives("format-2-mlflow")
def test_a_purge_forgets_a_customer_in_an_old_home_and_its_history(project):
    assert {path.name for path in holders(project.home.root, ["birch"])} >= {"index.db", "pool.json", "retriever.json"}
    log = Path("chats.jsonl")
    log.write_text("".join(line for line in log.read_text().splitlines(keepends=True) if "birch" not in line))
    project.epr("clean", "--purge", "--yes")
    assert holders(project.home.root, ["birch"]) == {}
    assert len(PromptRetriever.load("models:/epr-chats@champion").select("book", 1000, scope="alder")) > 10
    assert {uri: PromptRetriever.load(uri).prompt(ASKED) for uri in versions(project)} == versions(project)

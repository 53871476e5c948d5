"""A whole project that format 1's release made, in another folder, with MLflow's store.

Its registry has `epr_plus`, then `epr`, which a mere comparison made champion, and `bm25`.
Each version carries that release's source.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from epr_assets import PromptRetriever
from epr_assets.tracking.server import TrackingServer
from tests.workspace import Workspace


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Workspace(tmp_path, {})
    with tarfile.open(Path(__file__).with_name("format-1-mlflow.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    made.expected = json.loads(Path("expected.json").read_text())
    return made


def test_its_registered_models_give_the_prompts_that_they_gave(project):
    for version, prompt in project.expected["prompts"].items():
        assert PromptRetriever.load(f"models:/epr-own/{version}").prompt("lock the shed") == prompt


@pytest.mark.slow
@pytest.mark.parametrize("first", ["pass", "import epr_assets"], ids=["its own source", "today's source"])
def test_they_give_them_through_pyfunc_whichever_source_is_imported_first(project, first):
    server = TrackingServer(project.home)
    with server.connected():
        pass
    program = f"""
import json, mlflow, pandas
{first}
mlflow.set_tracking_uri({server.uri!r})
asked = pandas.DataFrame({{"input": ["lock the shed"]}})
wrapped = {{v: mlflow.pyfunc.load_model(f"models:/epr-own/{{v}}").predict(asked)[0]["prompt"] for v in "123"}}
from epr_assets import PromptRetriever
loaded = {{v: PromptRetriever.load(f"models:/epr-own/{{v}}").prompt("lock the shed") for v in "123"}}
print(json.dumps([wrapped, loaded]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [project.expected["prompts"]] * 2


def test_the_next_run_buys_nothing_keeps_the_champion_and_repairs_mlflows_figures(project):
    earlier = {row["method"]: row for row in project.expected["results"]}
    with TrackingServer(project.home).connected() as client:

        def logged(method):
            return client.get_run(earlier[method]["run_id"]).data

        assert logged("epr_plus").metrics["scatter_lm"] == earlier["bm25"]["value"] != earlier["epr_plus"]["value"]
        with Path("epr.toml").open("a") as file:
            file.write('registry.method = "epr"\n')
        methods = [word for method in ("random", "bm25", "epr") for word in ("--method", method)]
        planned = project.json("plan", *methods)
        assert [row["asset"] for row in planned["assets"]] == ["epr/side_by_side", "promotion"]
        assert (planned["pairs"], planned["answers"]) == (0, 0)
        printed = project.json("run", *methods)
        again = [{name: row[name] for name in earlier["bm25"]} for row in printed["results"]]
        assert again[:2] == [earlier["random"], earlier["bm25"]]
        assert [(one["version"], one["champion"], one["promoted"]) for one in printed["promotions"]] == [(2, 2, False)]
        store = project.pipeline("own").store
        for method, row in earlier.items():
            metrics, (prompts,) = logged(method).metrics, store.stored("own", f"{method}/prompts")
            assert (metrics["scatter_lm"], metrics["scatter_lm_high"]) == (row["value"], row["high"])
            assert metrics["mean_tokens"] == prompts.summary.values["mean_tokens"]
            assert logged(method).tags["prompts.fingerprint"] == prompts.manifest.fingerprint
    assert {"epr_plus", "epr"} < {line.split(",")[1] for line in (project.home.report / "results.csv").open()}


def test_its_epr_plus_is_trained_anew_from_the_stored_scores_and_judged_against_the_champion(project):
    pipeline, computed = project.compute("own", "promotion")
    assert computed == ["epr_plus/encoders", "epr_plus/faiss_index", "registered_model", "promotion"]
    assert pipeline.resources.models.pairs_scored == 0
    assert {"holdout_challenger", "holdout_champion"} < set(pipeline.artifact("promotion").summary.values)

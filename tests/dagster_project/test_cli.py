import csv
import json
import subprocess
import sys

import pytest

from epr_assets import PromptRetriever
from epr_assets.methods.table import METHODS
from epr_assets.tracking.server import TrackingServer
from tests.servers import answer, fault, mock_server
from tests.workspace import demo_rows

FIELDS = "dataset method lm scoring_lm max_examples profile split metric value low high n run_id".split()
FIELDS += "difference_to_bm25 difference_to_bm25_low difference_to_bm25_high p prompt_tokens".split()


def test_run_gives_the_default_results_and_counts_the_pairs_that_it_sent(finished):
    results = finished.first_run["results"]
    assert [row["method"] for row in results] == ["random", "sbert", "bm25", "epr"]
    assert all(
        set(row) == set(FIELDS) and row["n"] == 8 and 0 <= row["low"] <= row["value"] < row["high"] for row in results
    )
    assert finished.first_run["lm_pairs_scored"] == (30 + 3) * 4


def test_mlflow_holds_the_settings_fingerprint_loss_curve_and_metrics(finished):
    result = finished.first_run["results"][-1]
    with TrackingServer(finished.home).connected() as client:
        data = client.get_run(result["run_id"]).data
        assert len(client.get_metric_history(result["run_id"], "loss")) == 2
        assert client.get_model_version_by_alias("epr-demo", "champion").run_id == result["run_id"]
    assert data.params["labels.candidates"] == "4"
    assert data.tags["data_fingerprint"] == finished.pipeline().fingerprint("examples")
    assert result["high"] in [value for name, value in data.metrics.items() if name.startswith("em_")]


def imported_by(arguments):
    program = (
        "import sys; from dagster_project.cli import main;"
        f"main({arguments!r}, standalone_mode=False); print(' '.join(sys.modules))"
    )
    *output, modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    return output, set(modules.split())


def test_an_unchanged_run_gives_the_same_results_and_loads_no_model_library(finished):
    finished.epr("run")
    (output,), modules = imported_by(["run", "--json"])
    again = json.loads(output)
    assert (again["results"], again["lm_pairs_scored"]) == (finished.first_run["results"], 0)
    assert [(one["version"], one["champion"], one["promoted"]) for one in again["promotions"]] == [(1, 1, False)]
    assert not modules & {"torch", "transformers"}


def test_help_loads_nothing_heavy():
    assert not imported_by(["--help"])[1] & {"torch", "transformers", "mlflow", "dagster", "pandas"}


def test_plan_says_why_and_how_much_and_computes_nothing(finished):
    stored = len(finished.pipeline().store.stored())
    planned = {row["asset"]: row for row in finished.json("plan", "--set", "labels.candidates=7")["assets"]}
    assert planned["candidate_sets"]["reason"] == "changed: labels.candidates 4 -> 7"
    assert (planned["lm_scores"]["pairs"], planned["lm_scores"]["exact"]) == (33 * 3, True)
    assert "bm25/prompts" not in planned
    assert len(finished.pipeline().store.stored()) == stored


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mtpo"], "Did you mean 'mtop'"),
        (["--method", "bm52"], "Did you mean 'bm25'"),
        (["--set", "evaluation.sise=3"], "Did you mean 'evaluation.size'"),
        (["--set", "evaluation.size"], "KEY=VALUE"),
        (["--set", "evaluation.metric=bleu"], "Choose from: em, f1"),
        (["--set", "lm.scoring=./no/such/model"], "Cannot load the model"),
        (["--set", "lm.inference=chat:x"], "Set server.url"),
        (["--method", "bm25", "--set", "prompt.context_tokens=20"], "Shorten the input"),
    ],
)
def test_a_mistake_exits_2_with_its_remedy(workspace, arguments, message):
    told = workspace.epr("run", *arguments, code=2).stderr
    assert message in told
    assert "Traceback" not in told
    assert not list(workspace.home.artifacts.glob("*/*/.*"))


def test_a_plan_can_time_training_by_an_encoder_that_trained_on_no_query(workspace):
    rows = [(f"please do job{n % 4} number {n * 7919:x}z", f"label{n % 4}") for n in range(90)]
    workspace.own(rows[:80])
    pipeline, _ = workspace.compute("own", "epr_plus/encoders")
    assert pipeline.artifact("epr_plus/encoders").summary.values["training_queries"] == 0
    workspace.own(rows)
    planned = {row["asset"]: row for row in workspace.json("plan", "--method", "epr_plus")["assets"]}
    assert planned["epr_plus/encoders"]["timed"]


def test_a_bad_row_fails_the_run_and_leaves_the_champion_serving(workspace):
    workspace.configure({"registry.method": "bm25"})
    workspace.own(demo_rows(30))
    workspace.epr("run", "--method", "bm25")
    served = workspace.epr("prompt", "own", "lock the shed").stdout
    with (workspace.folder / "own.csv").open("a") as file:
        file.write('half,"saved')
    assert "line 32" in workspace.epr("run", code=2).stderr
    assert PromptRetriever.load("models:/epr-own@champion").prompt("lock the shed") == served


def test_a_failed_request_fails_the_run_keeps_the_answers_and_leaks_no_key(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    outage = range(3, 4)

    def respond(request):
        return fault(500, request.authorization) if len(server.requests) in outage else answer("x")

    with mock_server(respond) as server:
        workspace.configure(
            {"lm.inference": "chat:x", "server.url": server.url, "server.retries": 0, "server.concurrency": 1}
        )
        told = workspace.epr("run", "--method", "random", code=2).stderr
        assert workspace.json("run", "--method", "random")["results"][0]["n"] == 8
    assert len(server.requests) == 8 + 1
    stored = [path.read_bytes() for path in workspace.home.root.rglob("*") if path.is_file()]
    assert not any(b"very-secret" in content for content in [told.encode(), *stored])


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["break", "mtop", "smcalflow"])
def test_every_method_runs_on_every_benchmark(workspace, data_dir, dataset):
    methods = [word for name in METHODS for word in ("--method", name)]
    results = workspace.json("run", dataset, "--set", "data.pool_size=40", "--set", "holdout.size=5", *methods)[
        "results"
    ]
    assert {row["method"]: row["n"] for row in results} == {name: 3 if m.costly else 8 for name, m in METHODS.items()}
    assert {row["metric"] for row in results} == {"lf_em" if dataset == "break" else "em"}


def test_breaks_test_split_gives_the_leaderboards_file(workspace, data_dir):
    with mock_server(lambda request: answer("1#) return a 2#) return b of #1")) as server:
        workspace.configure({"lm.inference": "completions:x", "server.url": server.url, "evaluation.split": "test"})
        assert "No gold outputs" in workspace.epr("run", "break", "--method", "bm25").stdout
    assert "needs gold outputs" in workspace.epr("run", "break", "--method", "bm25_oracle", code=2).stderr
    run = workspace.pipeline("break")
    with (
        (run.artifact("bm25/predictions").path / "leaderboard.csv").open() as ours,
        (data_dir / "break/QDMR/test.csv").open() as theirs,
    ):
        rows = list(zip(csv.DictReader(ours), csv.DictReader(theirs), strict=True))
    answered = {
        " ".join(asked["question_text"].split()): row["decomposition"] for row, asked in rows if row["decomposition"]
    }
    assert answered == {
        example.input: "return a ;return b of #1" for example in run.artifact("evaluation_set").examples
    }

"""Kills, a full disk and other machines, with real processes."""

import contextlib
import signal
import sqlite3
import subprocess
import sys

import pytest

from dagster_project.instance import open_instance
from epr_assets import PromptRetriever
from epr_assets.tracking.server import TrackingServer
from tests.servers import dask_scheduler, dask_worker, free_port
from tests.workspace import Workspace, answers_http, wait_for

pytestmark = pytest.mark.slow

# In bfloat16, a score moves with the other pairs of its batch by more than these tests allow.
PRECISE = {"lm.dtype": "float32"}


def cached(home):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{home.lm_cache}?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT count(*) FROM results").fetchone()[0]
    return 0


def scores(workspace):
    return [score for found in workspace.pipeline().artifact("lm_scores").sets() for score in found.scores]


def test_the_same_command_carries_on_after_a_kill_in_scoring_training_and_registering(workspace, tiny_settings):
    larger = {"data.demo_rows": 400, "labels.queries": 300, "labels.candidates": 20, "training.epochs": 6}
    larger |= PRECISE
    workspace.configure(larger)
    home, command = workspace.home, ("run", "--method", "epr")

    def kill_when(condition, what):
        with workspace.started(*command) as process:
            wait_for(condition, what, pause=0.01)
            process.send_signal(signal.SIGKILL)
            assert process.wait() == -signal.SIGKILL

    kill_when(lambda: cached(home) > 500, "scoring")
    kept = cached(home)
    assert not workspace.pipeline().stored("lm_scores")
    kill_when(lambda: list(home.checkpoints.glob("*.safetensors")), "an epoch")
    assert workspace.pipeline().artifact("lm_scores").summary.values["pairs_sent_to_lm"] == 330 * 20 - kept
    assert not workspace.pipeline().stored("epr/encoders")
    kill_when(lambda: list(home.mlflow.glob("artifacts/*/models/*")), "registering")
    assert "Training carries on after step" in (workspace.folder / "started.log").read_text()
    assert not workspace.pipeline().stored("registered_model")
    assert workspace.json(*command)["lm_pairs_scored"] == 0

    with TrackingServer(home).connected() as client:
        assert [int(found.version) for found in client.search_model_versions("name = 'epr-demo'")] == [1]
    with open_instance(home) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", "FAILURE", "FAILURE", "FAILURE"]
    assert not list(home.artifacts.glob("*/*/.*"))

    (workspace.folder / "calm").mkdir()
    calm = Workspace(workspace.folder / "calm", tiny_settings | larger)
    undisturbed, _ = calm.compute("demo", "epr/encoders")
    assert scores(workspace) == pytest.approx(scores(calm), abs=1e-3)
    losses = [run.artifact("epr/encoders").summary.curves["loss"] for run in (workspace.pipeline(), undisturbed)]
    assert losses[0] == losses[1]
    assert PromptRetriever.load("models:/epr-demo@champion").select("lock the shed")


@pytest.fixture
def small_disk(workspace):
    root = workspace.home.root
    root.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", root], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield root
    subprocess.run(["umount", "--lazy", root], check=True)


def test_a_disk_that_fills_fails_clearly_and_the_next_run_repairs_it(workspace, small_disk):
    command, filler = ("run", "--method", "epr", "--set", "training.epochs=40"), small_disk / "filler"
    with workspace.started(*command) as process:
        wait_for(lambda: list(workspace.home.checkpoints.glob("*.safetensors")), "training", pause=0.01)
        with filler.open("wb", buffering=0) as file:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    file.write(bytes(1 << 20))
    told = (workspace.folder / "started.log").read_text()
    assert (process.returncode, "Traceback" in told) == (2, False), told
    assert "Free some disk space" in told
    assert "Free some disk space" in workspace.process(*command, code=2).stderr
    filler.unlink()
    assert workspace.json(*command)["lm_pairs_scored"] == 0


def test_a_real_mlflow_server_gets_the_model_and_its_outage_loses_nothing(workspace, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2@127.0.0.1:{port}")
    told = workspace.process("run", "--method", "epr", code=2).stderr
    assert f"MLflow at http://127.0.0.1:{port} failed" in told
    assert "hunter2" not in told
    assert workspace.pipeline().stored("lm_scores")

    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    server = f"server --backend-store-uri sqlite:///server.db --host 127.0.0.1 --port {port} --workers 1".split()
    with workspace.started("-m", "mlflow", *server, program=sys.executable):
        wait_for(lambda: answers_http(f"http://127.0.0.1:{port}/health"), "MLflow")
        assert workspace.json("run", "--method", "epr")["lm_pairs_scored"] == 0
        assert workspace.process("prompt", "demo", "lock the shed").stdout.endswith("\nlock the shed\t")
    assert not (workspace.home.mlflow / "mlflow.db").exists()
    assert not any(b"hunter2" in path.read_bytes() for path in workspace.home.root.rglob("*") if path.is_file())


def test_a_run_on_two_dask_workers_gives_the_local_result(workspace, tiny_settings):
    keys = ("lm_scores", "bm25/predictions")
    workspace.configure(PRECISE)
    with dask_scheduler() as (address, _), dask_worker(address), dask_worker(address):
        run, _ = workspace.compute("demo", *keys, overrides={"lm.scheduler": address})
    (workspace.folder / "alone").mkdir()
    alone = Workspace(workspace.folder / "alone", tiny_settings | PRECISE)
    local, _ = alone.compute("demo", *keys)
    assert run.resources.models.pairs_scored == local.resources.models.pairs_scored > 0
    assert scores(workspace) == pytest.approx(scores(alone), abs=1e-3)
    assert run.artifact("bm25/predictions").rows() == local.artifact("bm25/predictions").rows()

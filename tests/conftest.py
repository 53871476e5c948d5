import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from epr_assets.console import quiet_libraries

quiet_libraries()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

for name in ("EPR_HOME", "DAGSTER_HOME", "MLFLOW_TRACKING_URI", "OPENAI_API_KEY"):
    os.environ.pop(name, None)
if os.environ.get("EPR_DATA_DIR"):
    os.environ["EPR_DATA_DIR"] = str(Path(os.environ["EPR_DATA_DIR"]).resolve())
# Tiny models gain nothing from a second thread, and lose much when it has to wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def data_dir():
    if not os.environ.get("EPR_DATA_DIR"):
        pytest.skip("needs the real data: set EPR_DATA_DIR")
    return Path(os.environ["EPR_DATA_DIR"])


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    from tests.tiny_models import save_tiny_lm

    return save_tiny_lm(tmp_path_factory.mktemp("lm"), context=2048)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.tiny_encoder import save_tiny_encoder

    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny_settings(tiny_lm, tiny_encoder):
    return {
        "lm.scoring": tiny_lm,
        "training.encoder": tiny_encoder,
        "retrieval.sbert_model": tiny_encoder,
        "retrieval.brute_force_sample": 6,
        "data.demo_rows": 80,
        "labels.queries": 30,
        "labels.candidates": 4,
        "training.epochs": 2,
        "training.plus_epochs": 2,
        "prompt.max_examples": 3,
        "prompt.answer_tokens": 12,
        "evaluation.size": 8,
        "evaluation.costly_size": 3,
    }


@pytest.fixture
def workspace(tmp_path, monkeypatch, tiny_settings):
    """An empty project with tiny models, as the working directory."""
    from tests.workspace import Workspace

    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, tiny_settings)


@pytest.fixture(scope="session")
def _empty_mlflow(tmp_path_factory):
    from epr_assets.home import Home
    from epr_assets.tracking.server import TrackingServer

    home = Home(tmp_path_factory.mktemp("empty"))
    with TrackingServer(home).connected():
        return home.mlflow


@pytest.fixture
def ready(workspace, _empty_mlflow):
    """A workspace whose MLflow database exists already, which spares the seconds that its migrations take."""
    shutil.copytree(_empty_mlflow, workspace.home.mlflow)
    return workspace


@pytest.fixture(scope="session")
def _finished(tmp_path_factory, tiny_settings):
    from tests.workspace import Workspace

    made = Workspace(tmp_path_factory.mktemp("finished"), tiny_settings)
    made.first_run = made.json("run")
    return made


@pytest.fixture
def finished(_finished, monkeypatch):
    """A project in which `epr run` has ended. Tests share it, so they may add to it but not change it."""
    monkeypatch.chdir(_finished.folder)
    return _finished


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        # Every host but loopback is made unresolvable: a page under test must need no network.
        launched = playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        yield launched
        launched.close()


@pytest.fixture
def one_input_is_enough(monkeypatch):
    monkeypatch.setattr("epr_assets.data.own.MIN_INPUTS", 0)

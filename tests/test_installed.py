"""The package and its models, away from this checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from epr_assets import PromptRetriever
from epr_assets.tracking.server import TrackingServer
from tests.servers import ROOT, free_port
from tests.workspace import answers_http, wait_for

pytestmark = pytest.mark.slow


def environment_with(folder, requirements):
    """A new environment with just these packages and what they need, linked from ours to spare the downloads."""
    venv.create(folder)
    ours, theirs = (Path(sysconfig.get_path("purelib", vars={"base": base})) for base in (sys.prefix, folder))
    waiting, seen = [Requirement(line) for line in requirements], set()
    while waiting:
        wanted = waiting.pop()
        if (key := (canonicalize_name(wanted.name), *wanted.extras)) in seen:
            continue
        seen.add(key)
        package = distribution(wanted.name)
        assert wanted.specifier.contains(package.version, prereleases=True)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (theirs / top).exists():
                (theirs / top).symlink_to(ours / top)
        for need in map(Requirement, package.requires or []):
            if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ["", *wanted.extras]):
                waiting.append(need)
    return folder / "bin"


def source(kind, folder):
    copy = folder / "source"
    for name in ("epr_assets", "dagster_project"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if kind == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, copy], check=True)
        return str(next(folder.glob("*.whl")))
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm source"):
        subprocess.run(["git", *command.split()], cwd=copy, check=True)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_installed_with_its_declared_dependencies_alone_it_runs_and_serves_the_ui(workspace, tmp_path_factory, kind):
    folder = tmp_path_factory.mktemp(kind)
    programs = environment_with(
        folder / "env", [need for need in distribution("epr-assets").requires if "extra" not in need]
    )
    install = ["--python", programs / "python", "install", "-q", "--no-deps", source(kind, folder)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    epr = str(programs / "epr")
    assert "95% interval" in workspace.process("run", "demo", program=epr).stdout
    ports = free_port(), free_port()
    with workspace.started("ui", "--port", str(ports[0]), "--mlflow-port", str(ports[1]), program=epr):
        url = f"http://127.0.0.1:{ports[0]}"
        wait_for(lambda: answers_http(f"{url}/server_info") and answers_http(f"http://127.0.0.1:{ports[1]}"), "the UI")
        query = {"query": "{ assetNodes { assetKey { path } } }"}
        wait_for(lambda: "faiss_index" in requests.post(f"{url}/graphql", json=query, timeout=60).text, "the assets")


@pytest.mark.parametrize("method", ["epr", "bm25"])
def test_mlflow_serves_the_model_from_an_environment_with_its_requirements_alone(finished, tmp_path, method):
    run, _ = finished.compute("demo", "registered_model", overrides={"registry.method": method})
    registered, server = run.artifact("registered_model").summary.values, TrackingServer(finished.home)
    with server.connected() as client:
        location = client.get_model_version_download_uri("epr-demo", str(registered["version"]))
    requirements = Path(location.removeprefix("file://"), "requirements.txt").read_text().split()
    assert not [line for line in requirements if re.search(r"epr|\+|torch|scipy|pyarrow|mlflow=", line)]
    programs, port = environment_with(tmp_path / "env", requirements), free_port()
    (programs / "uvicorn").write_text(f'#!/bin/sh\nexec {programs}/python -m uvicorn "$@"\n')
    (programs / "uvicorn").chmod(0o755)
    serve = [
        "models",
        "serve",
        "-m",
        location,
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    environment = {"PATH": f"{programs}:/usr/bin:/bin", "HF_HUB_OFFLINE": "1"}
    with finished.started("-m", "mlflow", *serve, program=str(programs / "python"), **environment):
        wait_for(lambda: answers_http(f"http://127.0.0.1:{port}/ping"), "the model server", 120)
        good, long = (
            requests.post(
                f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": [{"input": text}]}, timeout=60
            )
            for text in ("lock the {shed}", "word " * 5000)
        )
    retriever = PromptRetriever.load(registered["model_uri"])
    expected = {
        "prompt": retriever.prompt("lock the {shed}"),
        "messages": retriever.messages("lock the {shed}"),
        "stop": "\n",
    }
    assert good.json() == {"predictions": [expected]}
    assert (long.status_code, "Shorten the input" in long.text) == (400, True)

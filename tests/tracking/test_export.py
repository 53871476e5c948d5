"""`epr export`, and the code that an MLflow model carries."""

import importlib
import json
import pickle
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import requests
from packaging.requirements import Requirement

from epr_assets import EprError, PromptRetriever
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.dense import DenseSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template
from epr_assets.tracking.export import Export
from epr_assets.tracking.model import save_model
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.encoders.on_torch import OnTorch
from tests.servers import HOST, answer, free_port, listening, mock_server
from tests.workspace import demo_rows

POOL = [*(Example(*row) for row in demo_rows(20)), Example("lock the shed", "acme()", scope="acme")]
LIGHT = {"numpy", "tokenizers", "regex"}
HEAVY = ["torch", "transformers", "dagster", "mlflow", "pyarrow", "scipy", "pandas", "epr_assets"]


@pytest.fixture
def make(tiny_lm):
    packer = Packer(Template(), Tokens.from_model(tiny_lm), 999, 9, 2, False)
    return lambda version=1, searcher=None: PromptRetriever(searcher or LexicalSearcher(POOL, True), packer, version)


@pytest.fixture
def imported(monkeypatch):
    """Import an export from its folder, and forget it afterwards."""
    before = set(sys.modules)

    def load(export):
        monkeypatch.syspath_prepend(export.folder)
        return importlib.import_module(export.module)

    yield load
    for name in set(sys.modules) - before:
        if name.startswith("epr_") and not name.startswith("epr_assets."):
            del sys.modules[name]


def project_of(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    return project["name"], project["version"], {Requirement(line).name for line in project["dependencies"]}


def test_the_champion_is_exported_with_its_version_and_only_the_light_libraries(finished, tmp_path, imported):
    champion = PromptRetriever.load("models:/epr-demo@champion")
    assert f"pip install '{tmp_path}/my export'" in finished.epr("export", "demo", str(tmp_path / "my export")).stdout
    assert project_of(tmp_path / "my export") == ("epr-demo", "1", {*LIGHT, "faiss-cpu", "onnxruntime"})
    package = imported(Export("demo", tmp_path / "my export"))
    retriever = pickle.loads(pickle.dumps(package.load()))
    assert (retriever.version, package.__version__) == (1, "1")
    assert retriever.prompt("lock the shed") == champion.prompt("lock the shed")
    assert not [path for path in tmp_path.rglob("*.py") if "from epr_assets" in path.read_text()]
    with pytest.raises(package.EprError, match="Shorten the input"):
        retriever.prompt("word " * 5000)


@pytest.mark.parametrize(
    ("dataset", "module", "distribution"),
    [
        ("my-faq", "epr_my_faq", "epr-my-faq"),
        ("assets", "epr_assets_retriever", "epr-assets-retriever"),
        ("7-", "epr_7__retriever", "epr-7-retriever"),
    ],
)
def test_any_datasets_name_gives_a_package_of_its_own(make, tmp_path, imported, dataset, module, distribution):
    (export := Export(dataset, tmp_path)).write(make())
    assert (export.module, *project_of(tmp_path)) == (module, distribution, "1", LIGHT)
    retriever = imported(export).load()
    assert ["acme()" in retriever.prompt("lock the shed", scope=scope) for scope in ("acme", None)] == [True, False]


def test_an_export_takes_todays_tokenizers_but_not_its_next_major_release(make, tmp_path):
    Export("faq", tmp_path).write(make())
    lines = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {need.name: need.specifier for need in map(Requirement, lines)}
    assert all(version(name) in allowed[name] for name in allowed)
    assert "1.0.1" not in allowed["tokenizers"]


def test_an_export_serves_itself_with_the_guard_the_key_rule_and_a_file_of_corrections(make, tmp_path, monkeypatch):
    serving = {"editor": {"scoped": True, "shared_scope": "all"}, "upstream": {"fields": {"seed": 5}}}
    Export("faq", tmp_path / "faq").write(make(4), serving)
    for name, value in {"PYTHONPATH": tmp_path / "faq", "EPR_EDIT_TOKEN": "edit", "OPENAI_API_KEY": "sk-mine"}.items():
        monkeypatch.setenv(name, str(value))
    port, file = free_port(), tmp_path / "fixes.jsonl"
    url, right = f"http://{HOST}:{port}/faq", {"input": "sing", "output": "sing()", "scope": "all"}
    program = f"import runpy, sys; sys.modules.update(dict.fromkeys({HEAVY})); runpy.run_module('epr_faq')"
    with (
        mock_server(lambda request: answer(request.body["messages"][-2]["content"])) as mock,
        listening(["-c", program, "serve", "--url", mock.url, "--port", str(port), "--corrections", file], port),
    ):
        assert requests.post(f"{url}/examples", json=right, timeout=60).status_code == 401
        assert requests.post(f"{url}/examples", json=right, headers={"Authorization": "Bearer edit"}, timeout=60).ok
        chat = {"messages": [{"role": "user", "content": "sing"}]}
        reply = requests.post(f"{url}/v1/chat/completions", json=chat, timeout=60)
    assert (reply.json()["choices"][0]["text"], reply.headers["X-Epr-Version"]) == ("sing()", "4")
    assert (mock.requests[0].authorization, mock.requests[0].body["seed"]) == ("", 5)
    assert json.loads(file.read_text())["output"] == "sing()"


def test_exporting_again_replaces_the_package_and_keeps_what_was_put_beside_it(make, tmp_path, imported):
    (tmp_path / ".git").mkdir()
    (export := Export("faq", tmp_path)).write(make(1))
    for path in ("notes.txt", "epr_faq/stale.py"):
        (tmp_path / path).touch()
    export.write(make(2))
    assert {path.name for path in tmp_path.iterdir()} == {".git", "notes.txt", "pyproject.toml", "epr_faq"}
    assert not (tmp_path / "epr_faq/stale.py").exists()
    assert (project_of(tmp_path)[1], imported(export).load().version) == ("2", 2)
    with pytest.raises(EprError, match="something other than an export of fa"):
        Export("fa", tmp_path).write(make())


def test_mistakes_are_named_and_write_nothing(workspace):
    Path("mine").mkdir()
    Path("mine/pyproject.toml").write_text("mine")
    for name, folder, message in [
        ("demo", "new", "epr run"),
        ("My FAQ", "new", "cannot name a dataset"),
        ("demo", "mine", "holds something other"),
        ("demo", "epr.toml", "holds something other"),
    ]:
        assert message in workspace.epr("export", name, folder, code=2).stderr
    assert (Path("new").exists(), Path("mine/pyproject.toml").read_text()) == (False, "mine")


def test_an_encoder_that_stays_on_torch_is_exported_with_torch(make, tiny_encoder, tmp_path, imported, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: 1 / 0)
    retriever = make(1, DenseSearcher.build(POOL, OnTorch(SharedEncoder.pretrained(tiny_encoder, None, 64))))
    (export := Export("heavy", tmp_path)).write(retriever)
    assert export.needs_torch and "torch" in project_of(tmp_path)[2]
    assert imported(export).load().prompt("lock the shed") == retriever.prompt("lock the shed")


def test_an_mlflow_model_runs_its_own_code_and_takes_a_scope_and_k(make, tmp_path, imported, monkeypatch):
    from mlflow import pyfunc

    monkeypatch.setattr(sys, "path", list(sys.path))
    (retriever := make()).save(tmp_path / "retriever")
    save_model(tmp_path / "model", tmp_path / "retriever")
    required = {Requirement(line).name for line in (tmp_path / "model/requirements.txt").read_text().split()}
    assert required == {*LIGHT, "mlflow-skinny", "pandas"}
    model, text = pyfunc.load_model(str(tmp_path / "model")), "lock the shed"
    for rows in ([{}], [{"k": 1}], [{"scope": "acme"}, {}], [{"k": 1, "scope": "acme"}, {}]):
        answers = model.predict(pd.DataFrame([{"input": text} | row for row in rows]))
        assert [answer["prompt"] for answer in answers] == [retriever.prompt(text, **row) for row in rows]


@pytest.mark.slow
def test_in_an_empty_environment_two_exports_give_the_prompts_that_were_evaluated(finished, tmp_path):
    run, _ = finished.compute("demo", "bm25/prompts", "registered_model", overrides={"registry.method": "bm25"})
    finished.epr("export", "demo", str(tmp_path / "epr"))
    Export("by-words", tmp_path / "bm25").write(
        PromptRetriever.load(run.artifact("registered_model").summary.values["model_uri"])
    )
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    inputs = [example.input for example in run.artifact("evaluation_set").examples]

    def pip(*arguments):
        command = [sys.executable, "-I", "-m", "pip", "--python", python, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def assert_gives_the_prompts_of(method, module):
        program = f"import json, {module}; print(json.dumps({module}.load().prompt_batch({inputs!r})))"
        evaluated = [row["prompt"] for row in finished.pipeline().artifact(f"{method}/prompts").prompts()]
        made = subprocess.run([python, "-I", "-c", program], check=True, stdout=subprocess.PIPE).stdout
        assert json.loads(made) == evaluated

    pip("install", "--no-compile", tmp_path / "bm25")
    assert_gives_the_prompts_of("bm25", "epr_by_words")
    pip("install", "--no-compile", f"{tmp_path / 'epr'}[server]")
    subprocess.run([python, "-I", "-m", "epr_demo", "serve", "--help"], check=True, stdout=subprocess.PIPE)
    pip("uninstall", "--yes", "epr-by-words")
    assert_gives_the_prompts_of("epr", "epr_demo")
    installed = {path.name.lower() for path in (tmp_path / "env").glob("lib/*/site-packages/*")}
    assert "epr_demo" in installed
    assert not installed & set(HEAVY)

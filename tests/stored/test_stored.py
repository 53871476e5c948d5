"""What users stored with each format must open in every later release.

An archive holds a project with tiny models and synthetic data, its home, saved retrievers, and what they gave when they
were written. `test_stored_mlflow.py` has a project with MLflow's store.
"""

import json
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from epr_assets import PromptRetriever
from epr_assets.config.project import Project
from epr_assets.home import Home
from epr_assets.pipeline.encoders import Encoders
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.index import FaissIndex
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.report.contents import collect
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.store import Store


@pytest.fixture(params=["format-1", "format-2"])
def expected(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("method", ["epr", "bm25", "sbert"])
def test_a_saved_retriever_makes_the_prompt_that_it_made_also_once_saved_in_todays_format(expected, method):
    retriever = PromptRetriever.load(folder := Path(f"saved-{method}"))
    retriever.save(folder)
    assert not [path for path in folder.rglob("*") if path.suffix in (".parquet", ".safetensors")]
    for each in (retriever, Retriever.load(folder)):
        assert each.prompt("lock the shed") == expected["prompts"][method]


@pytest.mark.parametrize("expected", ["format-1"], indirect=True)
def test_its_index_is_searched_without_training_and_its_encoder_is_exported_once(expected):
    def stored(kind):
        (found,) = Store(Home.from_environment().artifacts).stored("own", kind.key.format(method="epr"))
        return kind(found.path, found.manifest)

    index, encoders, pool = stored(FaissIndex), stored(Encoders), stored(Examples).pool
    saved = [hit.input for hit in PromptRetriever.load("saved-epr").select("lock the shed")]
    for load in (lambda: encoders.load("cpu"), None):
        assert [hit.input for hit in index.searcher(pool, load).top(Example("lock the shed"), 8)] == saved
    assert index.is_whole()


def test_a_home_opens_whole_and_reports_its_results(expected):
    store = Store(Home.from_environment().artifacts)
    assert [artifact.is_whole() for artifact in store.stored()] == [True] * expected["artifacts"]
    assert [result.row for table in collect(store) for result in table.results] == expected["results"]


def test_its_scores_are_not_paid_for_again(expected):
    home = Home.from_environment()
    shutil.rmtree(home.artifacts / "own" / "lm_scores")
    project = Project.load()
    with closing(Pipeline(project, "own", Resources.at(home))) as run:
        for key in run.lineage(["lm_scores"]):
            artifact, _ = run.materialize(key)
    assert artifact.summary.values["pairs"] > 100
    assert run.resources.models.pairs_scored == 0

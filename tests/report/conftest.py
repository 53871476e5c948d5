import pytest

from tests.report.shelf import Shelf
from tests.workspace import Workspace, copycat_lm, demo_rows


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.fixture(scope="session")
def project(tmp_path_factory, tiny_settings):
    """In this project epr_plus and epr have run, and after them bm25 with other settings. Tests must not change it."""
    made = Workspace(tmp_path_factory.mktemp("report"), tiny_settings)
    made.own(demo_rows(80))
    with copycat_lm() as server:
        made.configure({"lm.inference": "chat:copycat", "server.url": server.url, "evaluation.metric": "f1"})
        made.configure({"evaluation.baselines": ["random"], "registry.method": "epr_plus"})
        made.epr("run", "--set", "evaluation.embedding_map=true")
        made.compute("own", "epr/evaluation")
        made.compute("own", "bm25/evaluation", overrides={"retrieval.lowercase": False})
        made.compute("own", "bm25/evaluation", overrides={"prompt.answer_tokens": 6})
    return made

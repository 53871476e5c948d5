import pytest

from epr_assets import PromptRetriever
from epr_assets.home import locked


@pytest.mark.slow
def test_clean_shows_first_and_keeps_what_is_current_reported_registered_or_paid_for(workspace, ready):
    experiment = ("run", "--method", "epr", "--set", "labels.candidates=3")
    workspace.epr(*experiment)
    workspace.epr("run", "--method", "epr")
    old = workspace.pipeline("demo", {"labels.candidates": 3}).artifact("epr/encoders").path
    assert old.name in workspace.epr("clean").stdout
    with locked(workspace.home.lock("models"), ""):
        assert "under way" in workspace.epr("clean", "--yes", code=2).stderr
    assert old.exists()

    workspace.epr("clean", "--yes")
    assert not old.exists()
    assert "nothing to compute" in workspace.epr("plan", "--method", "epr").stdout
    workspace.epr("run", "--method", "bm25")
    assert "labels.candidates=3" in (workspace.home.report / "report.html").read_text()
    assert PromptRetriever.load("models:/epr-demo/1").select("lock the shed")
    assert workspace.json("plan", *experiment[1:])["pairs"] == 0

    workspace.epr("clean", "--yes", "--reports", "--lm-cache")
    assert workspace.json("plan", *experiment[1:])["pairs"] > 0
    workspace.epr("run", "--method", "bm25")
    assert "labels.candidates=3" not in (workspace.home.report / "report.html").read_text()

import copy
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from epr_assets import EprError, PromptRetriever
from epr_assets.home import Home
from epr_assets.tracking import loading as following
from epr_assets.tracking.registry import Registry, datasets_with_a_champion
from epr_assets.tracking.server import TrackingServer
from tests.registered import register
from tests.workspace import wait_for

CHAMPION = "models:/epr-shed@champion"


@pytest.fixture(scope="module")
def home(tmp_path_factory, _empty_mlflow):
    """Versions 1 and 2 answer `one` and `two`, and the files of version 3 are damaged."""
    home = Home(tmp_path_factory.mktemp("following"))
    shutil.copytree(_empty_mlflow, home.mlflow)
    register(home, "shed", "one")
    register(home, "shed", "two")
    whole = set(home.mlflow.rglob("retriever/tokenizer.json"))
    register(home, "shed", "three")
    (set(home.mlflow.rglob("retriever/tokenizer.json")) - whole).pop().write_text("damaged")
    return home


@pytest.fixture
def registry(home, monkeypatch):
    monkeypatch.setenv("EPR_HOME", str(home.root))
    registry = Registry(TrackingServer(home), "shed")
    registry.promote(1)
    return registry


@pytest.fixture
def warned(caplog, monkeypatch):
    monkeypatch.setattr(following.log, "handlers", [caplog.handler])
    monkeypatch.setattr(following.log, "propagate", False)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def served(retriever):
    return retriever.version, retriever.select("open the gate")[0].output


def followers():
    return [thread for thread in threading.enumerate() if thread.name == "epr-follower"]


def test_refresh_moves_to_a_new_champion_and_back_with_the_edits(registry):
    retriever = PromptRetriever.load(CHAMPION)
    retriever.add("feed the cat", "mine")
    retriever.remove("dim the lamp")
    assert (retriever.refresh(), served(retriever)) == (False, (1, "one"))
    for version, output in ((2, "two"), (1, "one")):
        registry.promote(version)
        assert (retriever.refresh(), served(retriever)) == (True, (version, output))
        assert {hit.input for hit in retriever.select("the")} == {"lock the shed", "open the gate", "feed the cat"}


def test_a_follower_moves_under_load_and_ends_with_its_retriever(registry):
    held, seen = [PromptRetriever.load(CHAMPION, follow=0.01)], set()

    def ask_until_it_has_moved():
        return wait_for(lambda: seen.add(held[0].prompt("open the gate", 1)) or len(seen) > 1, "a move", 30, 0.001)

    with ThreadPoolExecutor(3) as threads:
        asking = [threads.submit(ask_until_it_has_moved) for _ in range(3)]
        wait_for(lambda: seen, "a first prompt", 30, 0.001)
        registry.promote(2)
        assert all(one.result() for one in asking)
    assert seen == {f"open the gate\t{output}\nopen the gate\t" for output in ("one", "two")}
    assert followers()
    held.clear()
    wait_for(lambda: not followers(), "the thread to end", 30, 0.01)


def test_a_damaged_champion_draws_one_warning_and_is_not_fetched_at_each_look(registry, warned, monkeypatch):
    retriever, looks, loads = PromptRetriever.load(CHAMPION, follow=0.01), [], []
    find, load = following.find_version, following.load_version
    monkeypatch.setattr(following, "find_version", lambda *given: looks.append(len(loads)) or find(*given))
    monkeypatch.setattr(following, "load_version", lambda *given: loads.append(1) or load(*given))
    registry.promote(3)
    wait_for(lambda: looks.count(1) > 3, "more looks", 30, 0.01)
    assert len(loads) == 1
    assert (retriever.refresh(), served(retriever)) == (False, (1, "one"))
    (warning,) = warned()
    assert "Keeping version 1" in warning and "epr-shed/3 are missing or damaged" in warning
    registry.promote(2)
    wait_for(lambda: served(retriever) == (2, "two"), "the next champion", 30, 0.01)


def test_each_outage_of_mlflow_draws_one_warning(registry, home, warned):
    retriever, database = PromptRetriever.load(CHAMPION), home.mlflow / "mlflow.db"
    for outages, (old, new) in enumerate([(1, 2), (2, 1)], 1):
        registry.promote(new)
        away = database.rename(database.with_name("away"))
        try:
            assert [retriever.refresh() for _ in range(3)] == [False] * 3
        finally:
            away.rename(database)
        assert (len(warned()), retriever.version) == (outages, old)
        assert (retriever.refresh(), retriever.version) == (True, new)


def test_what_cannot_follow_says_so(registry, tmp_path):
    retriever = PromptRetriever.load(CHAMPION)
    retriever.save(tmp_path / "saved")
    for mistake in (copy.deepcopy(retriever).refresh, lambda: PromptRetriever.load(tmp_path / "saved", follow=1)):
        with pytest.raises(EprError, match="no alias to follow"):
            mistake()
    for seconds in (0, -1, "5", float("nan")):
        with pytest.raises(EprError, match="Give the seconds"):
            PromptRetriever.load(CHAMPION, follow=seconds)


def test_only_a_model_with_the_alias_counts_as_having_a_champion(registry, home, tmp_path):
    with TrackingServer(home).connected() as client:
        client.create_registered_model("epr-unjudged")
    assert datasets_with_a_champion(TrackingServer(home)) == ["shed"]
    assert datasets_with_a_champion(TrackingServer(Home(tmp_path))) == []

"""The single rewrites of `migrate`. `test_stored.py` opens whole projects that earlier releases wrote."""

import json
import os
import sqlite3
import time
import tomllib
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from epr_assets import files, hashing
from epr_assets.home import Home
from epr_assets.migrate import upgrade_project
from epr_assets.models.pins import pinned_revision

ADDED = """[datasets.added]
train = "a.csv"
default_method = "epr_plus"
few_scores = true
evaluation.baselines = ["zero_shot", "fixed", "nearest"]
"""


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / ".epr")


def ran_in(home, dataset, version):
    (folder := home.artifacts / dataset / "examples" / "0123").mkdir(parents=True)
    (folder / "manifest.json").write_text(json.dumps({"format": version}))


def upgraded(home, text):
    (file := home.root.with_name("epr.toml")).write_bytes(text.encode())
    result = upgrade_project(file, home)
    assert file.read_bytes().decode() == result == upgrade_project(file, home)
    return result


def test_only_the_old_keys_leave_epr_toml_and_its_comments_and_line_ends_stay(home):
    kept = '# Ours.\r\n[datasets.added]  # the log\r\ntrain   = "a.csv"\r\n{}evaluation.size = 5\r\n'
    assert upgraded(home, kept.format('default_method = "epr_plus"\r\nfew_scores = true\r\n')) == kept.format("")


@pytest.mark.parametrize(
    "text",
    [
        'prompt.selection = "set"\nretrieval.words_weight = 0.5\nprompt.max_examples = 3\n',
        '"prompt.selection" = "set"\nprompt.max_examples = 3\n',
        '[prompt]\nselection = "set"\nmax_examples = 3\n[retrieval]\nwords_weight = 0.5\n',
        'prompt = { selection = "set", max_examples = 3 }\n',
    ],
)
def test_a_setting_that_is_gone_is_dropped_however_it_is_spelled(home, text):
    assert {key: value for key, value in tomllib.loads(upgraded(home, text)).items() if value} == {
        "prompt": {"max_examples": 3}
    }


@pytest.mark.parametrize(
    ("rest", "registry"),
    [
        ("", {"method": "epr"}),
        ('default_method = "epr"\n', {"method": "epr"}),
        ('registry.method = "bm25"\n', {"method": "bm25"}),
        (
            "registry.margin = 0.1\nwatch = true\nregistry.all_rows = true\n",
            {"method": "epr", "margin": 0.1, "all_rows": True},
        ),
        ("[datasets.typed.registry]\nmargin = 0.1\n", {"method": "epr", "margin": 0.1}),
        ("[datasets.typed.labels]\nqueries = 9\n", {"method": "epr"}),
    ],
)
def test_a_dataset_in_an_old_file_goes_on_registering_what_it_registered(home, rest, registry):
    text = f'[datasets.mtop]\nschedule = "0 3 * * 1"\n[datasets.typed]\ntrain = "t.csv"\n{rest}\n{ADDED}'
    datasets = tomllib.loads(upgraded(home, text))["datasets"]
    assert datasets["typed"]["registry"] == registry
    assert (datasets["added"], datasets["mtop"]) == ({"train": "a.csv"}, {"schedule": "0 3 * * 1"})


_KEPT = ["prompt.max_examples = 3", "retrieval.lowercase = true", "registry.margin = 0.1", "registry.all_rows = true"]
_GONE = ['prompt.selection = "set"', "retrieval.words_weight = 0.5"]
_LINES = st.lists(st.sampled_from(_KEPT + _GONE), unique=True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    top=_LINES, entry=_LINES.flatmap(lambda lines: st.permutations([*lines, 'train = "t.csv"', "few_scores = true"]))
)
def test_the_other_keys_mean_what_they_meant_in_whatever_order_they_stand(home, top, entry):
    lines = [*top, "[datasets.typed]", *entry]
    expected = [line for line in lines if line not in [*_GONE, "few_scores = true"]] + ['registry.method = "epr"']
    assert tomllib.loads(upgraded(home, "\n".join(lines))) == tomllib.loads("\n".join(expected))


def test_a_file_without_old_keys_is_old_only_for_the_datasets_that_ran_in_an_old_home_and_only_once(home):
    ran_in(home, "old", 2)
    ran_in(home, "new", files.FORMAT)
    text = '[datasets.old]\ntrain = "o.csv"\n[datasets.new]\ntrain = "n.csv"\n'
    datasets = tomllib.loads(upgraded(home, text))["datasets"]
    assert [entry.get("registry") for entry in datasets.values()] == [{"method": "epr"}, None]
    assert upgraded(home, text) == text


def test_an_upgrade_that_cannot_be_saved_still_applies_and_is_tried_again(home, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError("read-only")

    ran_in(home, "old", 2)
    (file := home.root.with_name("epr.toml")).write_text(text := '[datasets.old]\ntrain = "o.csv"\n')
    with monkeypatch.context() as patch:
        patch.setattr(type(file), "write_bytes", refuse)
        in_memory = upgrade_project(file, home)
    assert (file.read_text(), "read-only" in caplog.text) == (text, True)
    assert 'registry.method = "epr"' in in_memory
    assert upgrade_project(file, home) == file.read_text() == in_memory


def test_the_lm_cache_loses_only_what_is_no_answer(home):
    ran_in(home, "old", 1)
    with closing(sqlite3.connect(home.lm_cache)) as cache, cache:
        cache.execute("CREATE TABLE results (key BLOB PRIMARY KEY, value) WITHOUT ROWID")
        cache.executemany("INSERT INTO results VALUES (?, ?)", enumerate([-1.5, "{", "{}", '["empty", ""]', "yes"]))
    upgraded(home, "")
    with closing(sqlite3.connect(home.lm_cache)) as cache:
        assert [value for (value,) in cache.execute("SELECT value FROM results")] == [-1.5, "{}", "yes"]


@pytest.mark.parametrize("changed_since", [False, True])
def test_a_pin_that_left_out_subfolders_stands_unless_one_has_changed_since(home, tmp_path, changed_since):
    (model := tmp_path / "model").joinpath("1_Pooling").mkdir(parents=True)
    (model / "1_Pooling/config.json").write_text("{}")
    (top := model / "config.json").write_text("{}")
    ran_in(home, "old", 1)
    home.revisions.mkdir()
    pin = home.revisions / f"{hashing.fingerprint(str(model), [('config.json', 2, top.stat().st_mtime_ns)])}.json"
    pin.write_text(json.dumps({"format": 1, "model": str(model), "revision": "paid for"}))
    os.utime(pin, (0, time.time() + (-60 if changed_since else 60)))
    upgraded(home, "")
    assert (pinned_revision(str(model), home.revisions) == "paid for") != changed_since

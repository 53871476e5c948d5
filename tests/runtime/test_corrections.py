"""The corrections file, and a pool that follows it."""

import copy
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.runtime.corrections import CorrectionsFile, corrections_path
from epr_assets.runtime.example import Example
from tests.runtime.test_control import make

WRONG = Example("open the gate", "close(gate)", group="chat 1", line=2)
RIGHT = Example("open the gate", "open(gate)")
OTHER = Example("feed my cat", "feed(cat)", line=3)


@pytest.fixture
def file(tmp_path):
    return CorrectionsFile(tmp_path / "faq.corrections.jsonl")


def following(path, rows, kind="bm25"):
    retriever = make(rows, kind)
    retriever.follow_corrections(path)
    return retriever


def hits(retriever, text="x", scope="", k=1000):
    return retriever.state.pool.search([Example(text, scope=scope)], k)[0]


def test_the_file_lies_beside_the_training_file_or_else_in_the_project(tmp_path):
    name = "faq.corrections.jsonl"
    assert corrections_path("faq", tmp_path, tmp_path / "data/log.csv") == tmp_path / "data" / name
    assert corrections_path("faq", tmp_path) == tmp_path / name
    (tmp_path / name).touch()
    assert corrections_path("faq", tmp_path, tmp_path / "data/log.csv") == tmp_path / name


def test_a_correction_takes_the_place_and_group_of_all_rows_with_its_input_context_and_scope(file):
    apart = [Example(WRONG.input, "a", scope="acme"), Example(WRONG.input, "b", context="at night")]
    file.add(RIGHT, [WRONG])
    rows = file.read().applied_to([WRONG, *apart, Example(WRONG.input, "c"), RIGHT, OTHER])
    assert rows == [RIGHT, *apart, OTHER]
    assert (rows[0].group, rows[0].line) == ("chat 1", 0)


def test_a_row_edited_after_its_correction_is_reported_and_served_once_the_correction_is_removed(file):
    edited = Example(WRONG.input, "unlock(gate)")
    file.add(RIGHT, [WRONG])
    assert file.read().applied_to([edited]) == [RIGHT]
    assert file.read().overruled([WRONG, edited, RIGHT, OTHER]) == [edited]
    file.remove(RIGHT.id)
    assert file.read().applied_to([WRONG, edited]) == [edited]


def test_a_turn_is_replaced_by_the_correction_that_follows_the_same_chat_though_other_turns_explain_it(file):
    wrong = Example('{"price": 9}', "It costs 9.", "user: how much?", origin="abc")
    elsewhere = Example('{"price": 9}', "It costs 9.", "user: how much?", scope="acme", origin="abc")
    right = Example('{"total": 12}', "It costs 12.", "user: how much?", origin="abc")
    pool = following(file.path, [wrong, elsewhere])
    file.add(right, pool.state.pool.base.replaced_by(right))
    assert (hits(pool), file.read().applied_to([wrong, elsewhere])) == ([right], [right, elsewhere])
    assert pool.state.pool.correction_for(Example('{"price": 9, "total": 12}', origin="abc")) is None
    file.remove(right.id)
    assert hits(pool, scope="acme") == [elsewhere]


def test_a_removal_takes_every_copy_of_a_row_and_a_correction_brings_it_back(file):
    twin = Example(OTHER.input, OTHER.output, occurrence=1)
    file.remove(twin.id)
    assert file.read().applied_to([OTHER, twin, WRONG]) == [WRONG]
    file.add(OTHER)
    assert file.read().applied_to([OTHER, twin, WRONG]) == [OTHER, WRONG]


def test_a_line_torn_at_any_byte_is_ignored_and_the_next_write_mends_the_file(file):
    file.add(RIGHT)
    first = file.path.read_bytes()
    file.add(Example("grüß\u2028dich", "«hi»"))
    for end in range(len(first), len(whole := file.path.read_bytes()) - 1):
        file.path.write_bytes(whole[:end])
        assert file.read().applied_to([]) == [RIGHT]
    file.add(OTHER)
    assert [json.loads(line)["input"] for line in file.path.read_bytes().splitlines()] == [RIGHT.input, OTHER.input]


def test_a_file_as_an_editor_saves_it_is_read_and_appended_to(file):
    file.path.write_bytes(b'\xef\xbb\xbf{"input": "a", "output": "b"}\r\n\r\n{"input": " c ", "output": "d"}')
    assert file.read().applied_to([]) == [Example("a", "b"), Example("c", "d")]
    file.add(RIGHT)
    assert file.read().applied_to([]) == [Example("a", "b"), Example("c", "d"), RIGHT]


@pytest.mark.parametrize(
    "line", ["<<<<<<< HEAD", "[]", "7", '{"input": "a"}', '{"remove": 7}', '{"input":1,"output":2}']
)
def test_an_unreadable_line_stops_training_and_purging_but_not_serving(file, line):
    file.add(OTHER)
    file.path.write_text(f"{file.path.read_text()}{line}\n")
    file.add(RIGHT)
    for call in (file.read, file.forget):
        with pytest.raises(EprError, match=r"Line 2 of .*faq\.corrections\.jsonl"):
            call()
    assert set(hits(following(file.path, [WRONG]))) == {RIGHT, OTHER}


def test_a_file_that_cannot_be_read_stops_training_and_is_warned_of_once_in_serving(file, caplog, monkeypatch):
    monkeypatch.setattr("epr_assets.runtime.corrections.log.handlers", [caplog.handler])
    monkeypatch.setattr("epr_assets.runtime.corrections.log.propagate", False)
    file.path.mkdir()
    retriever = following(file.path, [OTHER])
    assert hits(retriever) == hits(retriever) == [OTHER] and caplog.text.count("Cannot read") == 1
    with pytest.raises(EprError, match="Cannot read"):
        file.read()


def test_forgetting_leaves_no_text_of_a_removed_or_replaced_correction_and_changes_nothing_else(file):
    file.add(Example(WRONG.input, "secret one"), [WRONG])
    file.add(RIGHT)
    file.add(private := Example("secret two", "x"))
    file.remove(private.id)
    with file.path.open("a") as torn:
        torn.write('{"input": "secret three')
    before, reader = file.read(), following(file.path, [WRONG, OTHER])
    assert file.forget(dry_run=True) == 3 and "secret" in file.path.read_text()
    assert (file.forget(), file.forget()) == (3, 0)
    assert not any(b"secret" in path.read_bytes() for path in file.path.parent.iterdir())
    assert CorrectionsFile(file.path).read() == before
    assert set(hits(reader)) == {RIGHT, OTHER}


def test_writers_and_a_purge_at_once_lose_nothing(file):
    def write(number):
        own = CorrectionsFile(file.path)
        own.add(Example(f"input {number}", "first"))
        own.add(Example(f"input {number}", "second"))
        own.forget()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(12)))
    assert set(file.read().examples.values()) == {Example(f"input {number}", "second") for number in range(12)}


def test_the_correction_of_an_input_is_its_first_hit_unless_the_scope_has_a_row_of_its_own(file):
    louder, own = Example("open the gate gate gate", "x"), Example(RIGHT.input, "acme()", scope="acme")
    pool = following(file.path, [louder, own], "dense")
    file.add(RIGHT)
    assert hits(pool, RIGHT.input, k=1) == hits(pool, RIGHT.input, "bolt", k=1) == [RIGHT]
    assert hits(pool, RIGHT.input, "acme", k=1) == [louder]


def test_a_copy_keeps_the_corrections_so_far_and_a_moved_pool_goes_on_following(file):
    pool = following(file.path, [WRONG])
    file.add(RIGHT)
    pool.add("mine", "mine()")
    mine, twin = Example("mine", "mine()"), copy.deepcopy(pool)
    pool._move_to(make([RIGHT, OTHER]))
    file.remove(RIGHT.id)
    assert (set(hits(twin)), set(hits(pool))) == ({RIGHT, mine}, {OTHER, mine})
    assert twin.remove(RIGHT.input) == 1 and hits(twin) == [mine]


TEXTS = st.lists(st.sampled_from("abc"), min_size=1, max_size=2).map(" ".join)
ROWS = st.builds(Example, TEXTS, st.sampled_from("XY"), scope=st.sampled_from(["", "p", "q"]))


@pytest.mark.parametrize("kind", ["bm25", "dense"])
@given(st.lists(ROWS, min_size=1, max_size=12, unique=True), st.lists(st.tuples(st.booleans(), ROWS), max_size=8))
def test_a_running_pool_a_restarted_one_and_the_training_rows_all_act_as_a_set_would(kind, rows, changes):
    with tempfile.TemporaryDirectory() as folder:
        file, held = CorrectionsFile(Path(folder, "x.jsonl")), set(rows)
        running = following(file.path, rows, kind)
        for adds, row in changes:
            if adds:
                file.add(row, running.state.pool.base.replaced_by(row))
                held = {one for one in held if (one.input, one.scope) != (row.input, row.scope)} | {row}
            else:
                assert running.state.pool.find(row.id) == (row if row in held else None)
                file.remove(row.id)
                held -= {row}
        trained = file.read().applied_to(rows)
        assert (set(trained), len(trained)) == (held, len(held))
        for pool in (running, following(file.path, rows, kind), following(file.path, trained or rows, kind)):
            for scope in ("", "p", "stranger"):
                found = hits(pool, "a b", scope)
                assert sorted(one.id for one in found) == sorted(one.id for one in held if one.scope in ("", scope))
                assert [one.score for one in hits(pool, "a b", scope, 2)] == [one.score for one in found[:2]]

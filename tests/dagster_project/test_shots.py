import csv
import re

import pytest

from epr_assets import EprError, PromptRetriever
from epr_assets.hashing import fingerprint
from epr_assets.pipeline.request import parse_shots, sweep
from epr_assets.tracking.server import TrackingServer
from tests.servers import answer, mock_server

ROWS = [(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(300)]


def needs_two_examples(request):
    said = [turn["content"] for turn in request.body["messages"] if turn["role"] == "assistant"]
    return answer(said[-1] if len(said) > 1 else "unsure")


@pytest.fixture
def server(ready):
    ready.own(ROWS)
    with mock_server(needs_two_examples) as started:
        served = {"lm.inference": "chat:x", "server.url": started.url, "registry.method": "bm25"}
        ready.configure(served | {"evaluation.size": 20, "evaluation.baselines": ["zero_shot", "nearest"]})
        yield started


@pytest.mark.parametrize(("text", "counts"), [("4", [4]), (" 8, 1,2 ,02", [1, 2, 8]), ("all,10,9", [9, 10, "all"])])
def test_counts_are_read_once_each_and_in_order(text, counts):
    assert parse_shots(text) == counts


@pytest.mark.parametrize("text", ["", "1,,2", "-1", "1.5", "1 2", "1-8", "many", "²", "9" * 5000])
def test_what_is_no_count_is_refused(text):
    with pytest.raises(EprError, match=r"Cannot read '.{0,20}' in --shots\. Write whole numbers"):
        parse_shots(text)


def test_no_shots_points_to_zero_shot_before_any_work(workspace):
    assert "--method zero_shot" in workspace.epr("run", "--shots", "0,4", code=2).stderr
    assert not workspace.home.artifacts.exists()


@pytest.mark.parametrize(
    ("methods", "shots", "expected"),
    [
        ("nearest epr", [], {3: "nearest epr copying promotion"}),
        ("nearest epr", [1, 3, 4], {1: "epr", 4: "epr", 3: "nearest epr copying promotion"}),
        ("nearest epr", [1, 4], {1: "epr", 4: "nearest epr copying", 3: "promotion"}),
        ("bm25", [1, 4], {1: "bm25", 4: "bm25"}),
        ("zero_shot", [1, 4], {3: "zero_shot"}),
    ],
)
def test_a_sweep_registers_once_and_with_the_count_of_the_settings(workspace, methods, shots, expected):
    def told(keys):
        names = (re.fullmatch(r"(\w+)/evaluation|\w+/(copying|embedding_map)|(promotion)", key) for key in keys)
        return " ".join(found[found.lastindex] for found in names if found)

    swept = sweep(workspace.pipeline().settings, methods.split(), shots)
    assert [(count, told(keys)) for count, keys in swept.items()] == list(expected.items())


def test_each_count_has_its_result_and_tokens_everywhere_and_the_champion_keeps_its_count(ready, server):
    printed = ready.json("run", "--shots", "4,1,2")
    results = {(row["method"], row["max_examples"]): row for row in printed["results"]}
    assert list(results) == [("zero_shot", 0), ("nearest", 1), ("bm25", 1), ("bm25", 2), ("bm25", 4)]
    assert [row["value"] for row in results.values()] == [0, 1, 0, 1, 1]
    assert [row["difference_to_bm25"] for row in results.values()] == [-1, 0, None, None, None]
    none, lookup, one, two, four = (row["prompt_tokens"] for row in results.values())
    assert lookup == 0 < one < two < four
    assert none > one, "zero_shot is told all ten labels"
    assert len(server.requests) == 4 * 20
    (advice,) = printed["advice"]
    assert (advice["method"], advice["fewest_shots"]) == (None, {"bm25": 2})
    assert [tuple(one.values()) for one in advice["tied"]] == [("nearest", 1), ("bm25", 2), ("bm25", 4)]

    assert [(one["version"], one["promoted"]) for one in printed["promotions"]] == [(1, True)]
    assert len(PromptRetriever.load("models:/epr-own@champion").demonstrations("job3")) == 3
    with (ready.home.report / "results.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["prompt_tokens"]) for row in csv.DictReader(file)] == [none, lookup, one, two, four]
    with TrackingServer(ready.home).connected() as client:
        assert client.get_model_version("epr-own", "1").tags["standing"] == "earned"
        assert all(
            client.get_run(row["run_id"]).data.metrics["prompt_tokens"] == row["prompt_tokens"]
            for row in results.values()
        )


def test_the_cap_on_calls_holds_for_all_counts_together_and_finished_results_are_shown(ready, server):
    failed = ready.epr("run", "--method", "random", "--shots", "1,2", "--set", "server.max_calls=28", code=2)
    assert "needs 20 calls to 'x', but 8 of the 28 allowed are left" in failed.stderr
    assert len(server.requests) == 20
    assert re.search(r"(?m)^random +0\.0 .* 20 +1 +\d+$", failed.stdout)


@pytest.mark.slow
def test_the_table_is_printed_before_a_model_is_registered_and_the_advice_last(ready, server):
    told = ready.epr("run", "--method", "bm25", "--shots", "1,3").output
    marks = ("prompt tokens  against", "em % against prompt tokens", "registered_model computed", "use `bm25` with 3")
    assert sorted(marks, key=told.index) == list(marks)
    assert told.count(marks[0]) == 1

import json
from itertools import cycle

import pytest

from epr_assets.pipeline.plan import make_plan, summarize
from epr_assets.runtime.chat import describe_tools
from epr_assets.store import MANIFEST
from tests.chats import called, said
from tests.servers import answer, mock_server
from tests.workspace import demo_rows

TOOLS = [{"type": "function", "function": {"name": "ring", "description": "Rings a bell. " * 20, "parameters": {}}}]
ROWS = [(f"ring bell {n}", json.dumps({"name": "ring", "arguments": {"bell": n}})) for n in range(100, 200)]


@pytest.fixture
def served():
    with mock_server(lambda request: answer("x")) as server:
        yield {"lm.inference": "chat:x", "server.url": server.url, "registry.method": "epr_plus"}
    assert not server.requests


def cost(workspace, key, dataset="demo", **overrides):
    return make_plan(workspace.pipeline(dataset, overrides), [key])[0].cost


def test_billed_tokens_are_kept_apart_from_local_work(workspace, served):
    plan = make_plan(workspace.pipeline("demo", served), ["lm_scores", "bm25/predictions"])
    scoring, answering = (step.cost for step in plan)
    assert (scoring.billed_input_tokens, scoring.billed_output_tokens, scoring.local_tokens) == (0, 0, scoring.tokens)
    assert (answering.billed_input_tokens, answering.local_tokens) == (answering.tokens, 0)
    told = summarize("demo", plan)
    assert f"{answering.tokens:,} input and {answering.billed_output_tokens:,} output tokens, in 8 served calls" in told
    assert f"not billed: about {scoring.tokens:,} tokens" in told


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_the_bill_is_about_what_is_then_sent_with_the_definitions_in_each_request(workspace, api):
    (workspace.folder / "tools.json").write_text(json.dumps(TOOLS))
    workspace.own(ROWS, tools="tools.json")
    with mock_server(lambda request: answer("x")) as server:
        workspace.configure({"lm.inference": f"{api}:x", "server.url": server.url})
        guessed = cost(workspace, "bm25/predictions", "own")
        workspace.compute("own", "bm25/prompts")
        counted = cost(workspace, "bm25/predictions", "own")
        run, _ = workspace.compute("own", "bm25/evaluation")
    sent = len(server.requests) * run.artifact("bm25/evaluation").results[0].prompt_tokens
    assert [guessed.billed_input_tokens, counted.billed_input_tokens] == pytest.approx([sent, sent], rel=0.05)
    output = run.resources.models.tokens(workspace.settings["lm.scoring"]).count(
        run.artifact("examples").pool[0].output
    )
    assert counted.billed_output_tokens == pytest.approx(len(server.requests) * output, rel=0.1)


def test_the_bill_counts_the_tools_that_only_a_scope_has(workspace, served):
    def billed(description):
        chats = [
            {
                "customer": name,
                "messages": [said("user", text), called(name)],
                "tools": [{"type": "function", "function": {"name": name, "description": description}}],
            }
            for name, (text, _) in zip(cycle(["alder", "birch"]), demo_rows(100))
        ]
        (workspace.folder / "own.jsonl").write_text("".join(f"{json.dumps(chat)}\n" for chat in chats))
        workspace.configure({}, own={"train": "own.jsonl", "scope": "customer"})
        return cost(workspace, "bm25/predictions", "own", **served)

    short, long = billed("a"), billed("a" + " bell" * 100)
    added = workspace.pipeline().resources.models.tokens(workspace.settings["lm.scoring"]).count(" bell" * 100)
    assert long.billed_input_tokens - short.billed_input_tokens == pytest.approx(added * long.answers, rel=0.05)


def test_a_local_lm_reads_the_definitions_once(workspace):
    workspace.own(ROWS)
    without = cost(workspace, "zero_shot/predictions", "own")
    (workspace.folder / "tools.json").write_text(json.dumps(TOOLS))
    workspace.own(ROWS, tools="tools.json")
    definitions = (
        workspace.pipeline().resources.models.tokens(workspace.settings["lm.scoring"]).count(describe_tools(TOOLS))
    )
    added = cost(workspace, "zero_shot/predictions", "own").local_tokens - without.local_tokens
    assert definitions <= added < 1.2 * definitions


def test_training_and_indexing_are_guessed_until_timed_and_then_scale_with_the_work(workspace):
    guess = cost(workspace, "cbr/encoders")
    assert (guess.seconds, guess.training_seconds, guess.timed) == (2 * 30 / 30, 2, False)
    run, _ = workspace.compute("demo", "cbr/faiss_index")
    for key in ("cbr/encoders", "cbr/faiss_index"):
        file = run.artifact(key).path / MANIFEST
        file.write_text(json.dumps(json.loads(file.read_text()) | {"seconds": 100}))
    longer = cost(workspace, "cbr/encoders", **{"training.epochs": 6})
    assert (longer.seconds, longer.timed) == (pytest.approx(300, rel=0.1), True)
    half = len(run.artifact("examples").pool) // 2
    assert cost(workspace, "cbr/faiss_index", **{"data.pool_size": half}).seconds == pytest.approx(50, rel=0.05)


def test_a_sweep_is_planned_with_each_counts_answers_and_with_training_once(workspace, served):
    workspace.own(demo_rows(100))
    workspace.configure(served | {"evaluation.baselines": ["zero_shot", "nearest"]})
    planned = workspace.json("plan", "--shots", "1,4")
    billed = {(row["asset"], row["max_examples"]): row["billed_input_tokens"] for row in planned["assets"]}
    assert len(billed) == len(planned["assets"])
    assert [key for key in billed if billed[key]] == [
        *(("bm25/predictions", 1), ("epr_plus/predictions", 1), ("zero_shot/predictions", 0)),
        *(("bm25/predictions", 4), ("epr_plus/predictions", 4), ("promotion", 3)),
    ]
    assert planned["billed_input_tokens"] == sum(billed.values()) == planned["tokens"] - planned["local_tokens"]
    assert 0 < planned["training_seconds"] < planned["seconds"]
    assert f"Billed: about {planned['billed_input_tokens']:,} input" in workspace.epr("plan", "--shots", "1,4").stdout

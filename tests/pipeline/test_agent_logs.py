"""An agent's log goes through the pipeline, and what is evaluated is what the champion sends."""

import json

import pytest

from epr_assets import PromptRetriever
from tests.chats import booking, called, result, said, tool
from tests.servers import answer, mock_server

SCOPES = ("alder", "birch")


def row(scope, number):
    turns = booking(f"{scope}town{'abcdefghijklmnopqrstuvwxyz'[number]}", f"T{number}", f"You serve {scope}.")[:-2]
    turns += [
        said("user", f"Write to {scope}.{number}@mail.io."),
        called(f"{scope}_mail", "c3", to=f"{scope}.{number}@mail.io"),
    ]
    turns += [result("sent", "c3"), said("assistant", "Sent.")]
    return {
        "customer": scope,
        "messages": turns,
        "tools": list(map(tool, ["find_table", "book_table", f"{scope}_mail"])),
    }


def write(workspace, name, rows):
    (workspace.folder / name).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def agent(ready):
    write(ready, "log.jsonl", [row(scope, number) for scope in SCOPES for number in range(6)])
    write(ready, "dev.jsonl", dev := [row(scope, 20) for scope in SCOPES])
    with mock_server(lambda request: answer("Sent.")) as server:
        settings = {"lm.inference": "chat:m", "server.url": server.url, "registry.method": "bm25"}
        entry = {"train": "log.jsonl", "dev": "dev.jsonl", "scope": "customer"}
        ready.configure(settings | {"evaluation.size": "all", "prompt.answer_tokens": 64}, own=entry)
        ready.requests, ready.dev = server.requests, dev
        yield ready


def test_a_replayed_conversation_gets_the_requests_that_were_evaluated_and_nothing_of_another_scope(agent):
    agent.configure({"holdout.size": 0})
    run, _ = agent.compute("own", "bm25/evaluation", "promotion")
    retriever = PromptRetriever.load("models:/epr-own@champion")
    replayed = [
        retriever.with_examples({"messages": one["messages"][:end], "tools": one["tools"]}, one["customer"])
        for one in agent.dev
        for end in range(2, len(one["messages"]), 2)
    ]
    evaluated = [{key: request.body[key] for key in ("messages", "tools")} for request in agent.requests]
    assert len(evaluated) >= 8 and all(request in replayed for request in evaluated)
    for text in map(json.dumps, replayed):
        assert sum(scope in text for scope in SCOPES) == 1
        assert text.count("@mail.io") == text.count(".20@mail.io")
    assert any("alder.20@mail.io" in one.output for one in run.artifact("evaluation_set").examples)
    assert "alder" not in json.dumps(run.artifact("bm25/prompts").manifest.reads)


@pytest.mark.slow
def test_training_and_promotion_send_each_scope_only_its_own_tools_and_instruction(agent):
    agent.configure({"labels.feedback": "answer", "labels.queries": 6, "registry.method": "epr"})
    agent.compute("own", "promotion", "zero_shot/evaluation", "fixed/evaluation")
    for request in agent.requests:
        (scope,) = [scope for scope in SCOPES if scope in json.dumps(request.body)]
        assert request.body["messages"][0] == said("system", f"You serve {scope}.")
        assert tool(f"{scope}_mail") in request.body["tools"]


def test_an_edit_that_no_short_example_shows_still_makes_the_evaluation_stale(agent):
    agent.compute("own", "evaluation_set")
    agent.dev[0]["tools"][0]["function"]["description"] = "Find one."
    write(agent, "dev.jsonl", agent.dev)
    assert agent.compute("own", "evaluation_set")[1] == ["evaluation_set"]


def test_zero_shot_is_told_the_labels_that_its_scope_sees_and_a_fault_is_kept(workspace):
    rows = [(f"{word} {end}", f"{scope}_{word}", scope) for scope in SCOPES for word in "pq" for end in "abcdefgh"]
    workspace.write_table("own.csv", rows, ("input", "output", "customer"))
    workspace.write_table("dev.csv", [("new", "alder_p", "alder")], ("input", "output", "customer"))
    with mock_server(lambda request: answer("")) as server:
        entry = {"train": "own.csv", "dev": "dev.csv", "scope": "customer"}
        workspace.configure({"lm.inference": "chat:m", "server.url": server.url}, own=entry)
        run, _ = workspace.compute("own", "zero_shot/predictions")
    told = said("system", "Answer with exactly one of these:\nalder_p\nalder_q")
    assert server.requests[0].body["messages"] == [told, said("user", "new")]
    assert [made["fault"] for made in run.artifact("zero_shot/predictions").rows()] == ["empty"]

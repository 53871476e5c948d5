"""What is measured is what is served: dev conversations, replayed through the proxy, give the evaluated requests."""

import gzip
import itertools
import json

import pytest

from epr_assets import PromptRetriever
from tests.server.conftest import measured, official, upstream
from tests.servers import broken_rule, mock_server, strict_tool_caller

TOWNS, DAYS = ("Ashby", "Brill", "Colne", "Deal", "Ely", "Frome"), ("Monday", "Friday", "Sunday")


def conversation(customer, town, day):
    name, arguments = f"{customer}_find", json.dumps({"town": town, "day": day})
    call = {"id": f"c-{town}", "type": "function", "function": {"name": name, "arguments": arguments}}
    messages = [
        {"role": "system", "content": f"You book rooms for {customer}."},
        {"role": "user", "content": f"A room in {town} on {day}, for {town.lower()}@shop.test."},
        {"role": "assistant", "content": "Shall I look now?"},
        {"role": "user", "content": "yes"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"price": len(town), "floor": 3})},
        {"role": "assistant", "content": f"It costs {len(town)}."},
    ]
    parameters = {"type": "object", "properties": {"town": {"type": "string"}, "day": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}}]
    return {"customer": customer, "messages": messages, "tools": tools}


def written_logs(request):
    chats = [conversation(*parts) for parts in itertools.product(("alder", "birch"), TOWNS, DAYS)]
    return chats, [conversation("alder", "Goole", "Tuesday"), conversation("birch", "Hythe", "Saturday")]


def sgd_logs(request):
    folder = request.getfixturevalue("data_dir") / "own/sgd"
    train, dev = (gzip.decompress((folder / f"{name}.jsonl.gz").read_bytes()).splitlines() for name in ("train", "dev"))
    return list(map(json.loads, train[::12])), list(map(json.loads, dev[::40]))


@pytest.mark.parametrize("logs", [written_logs, pytest.param(sgd_logs, marks=pytest.mark.slow)])
def test_replaying_dev_conversations_with_openais_client_sends_the_evaluated_requests(ready, serve, request, logs):
    train, dev = logs(request)
    for name, chats in (("train", train), ("dev", dev)):
        (ready.folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(chat)}\n" for chat in chats))
    with mock_server(strict_tool_caller) as lm:
        settings = {
            "lm.inference": ["chat:m"],
            "server.url": lm.url,
            "server.fields": {"seed": 3},
            "evaluation.size": 999,
        }
        ready.configure(
            settings | {"registry.method": "bm25", "holdout.size": 0},
            log={"train": "train.jsonl", "dev": "dev.jsonl", "scope": "customer"},
        )
        ready.compute("log", "bm25/predictions", "promotion")
        evaluated = {_without_length(sent.body) for sent in lm.requests}
        lm.requests.clear()
        client = serve(upstream(lm.url, fields={"seed": 3}), retriever=PromptRetriever.load("models:/epr-log@champion"))
        completions = official(client).chat.completions
        for chat in dev:
            for at in (at for at, turn in enumerate(chat["messages"]) if turn["role"] == "assistant"):
                scope, turns = {"X-Epr-Scope": chat["customer"]}, chat["messages"][:at]
                completions.create(model="m", messages=turns, tools=chat["tools"], extra_headers=scope)
                sent = lm.requests[-1].body
                assert sent["messages"][-(at - 1) :] == turns[1:] and not broken_rule(sent)
    replayed = {_without_length(sent.body) for sent in lm.requests}
    # Evaluation leaves out the few turns that the training file holds too.
    assert evaluated <= replayed and len(evaluated) >= 0.9 * len(replayed)
    assert measured(client, "added_tokens") > 0 and measured(client, "retrieval_failures") == 0


def _without_length(body):
    """Evaluation bounds an answer's length, and the proxy leaves that to its caller."""
    return json.dumps({name: value for name, value in body.items() if name != "max_tokens"}, sort_keys=True)

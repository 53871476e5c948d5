"""`POST /NAME/examples` and `DELETE /NAME/examples/ID`."""

import pytest

from epr_assets import EprError
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import Template
from epr_assets.server.guard import Access
from tests.registered import bm25_parts
from tests.server.conftest import POOL
from tests.servers import HOST

EDITING, EDITOR = Access(HOST, edit_token="edit"), {"Authorization": "Bearer edit"}
RIGHT = {"input": "lock the shed", "output": "bolt(shed)"}
CHATS = "Context: {context}\nInput: {input}\nOutput:\n{output}\n"


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def served(client, **fields):
    found = client.post("/faq/select", json={"input": "lock the shed", "k": 99} | fields).json()["examples"]
    return {example["output"]: example["id"] for example in found}


@pytest.mark.parametrize(
    "body", [RIGHT, RIGHT | {"context": "ignored"}, {"messages": said("hi", "hello", *RIGHT.values())}]
)
def test_a_correction_and_a_removal_act_on_the_next_request_of_every_server(serve, body):
    one = serve(access=EDITING, scoped=False)
    other = serve(retriever=Retriever(*bm25_parts(POOL), 7))
    before = served(other)
    corrected = one.post("/faq/examples", json=body, headers=EDITOR).json()
    assert corrected == {"id": Example(**RIGHT).id}
    del before["lock(shed)"]
    assert served(one) == served(other) == before | {"bolt(shed)": corrected["id"]}
    for example_id in (corrected["id"], before.pop("dim(lamp)")):
        statuses = [one.delete(f"/faq/examples/{example_id}", headers=EDITOR).status_code for _ in range(2)]
        assert statuses == [200, 404]
    assert served(one) == served(other) == before


def test_editing_needs_its_own_token(serve, tmp_path):
    path = f"/faq/examples/{POOL[0].id}"
    for access, token, status in [
        (Access(HOST), "", 403),
        (Access(HOST, "read"), "read", 403),
        (Access(HOST, "read", "edit"), "read", 403),
        (Access(HOST, "read", "edit"), "", 401),
        (EDITING, "", 401),
        (EDITING, "edi", 401),
    ]:
        client, headers = serve(access=access), {"Authorization": f"Bearer {token}".strip()}
        for response in (
            client.post("/faq/examples", json=RIGHT, headers=headers),
            client.delete(path, headers=headers),
        ):
            assert (response.status_code, "EPR_EDIT_TOKEN" in response.text) == (status, True)
    assert not list(tmp_path.iterdir())
    assert serve(access=Access(HOST, "read", "edit")).delete(path, headers=EDITOR).is_success
    with pytest.raises(EprError, match="every reader could edit"):
        Access(HOST, "same", "same")


def test_a_bad_correction_gets_a_400_that_names_the_cause_and_changes_nothing(serve, tmp_path):
    client, scoped = serve(access=EDITING, shared_scope="all"), RIGHT | {"scope": "acme"}
    photo = [{"type": "text", "text": "what is this?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    for body, cause in [
        (RIGHT, "or 'all' for everyone"),
        (RIGHT | {"scope": " "}, "Give its scope"),
        (RIGHT | {"scope": "ACME"}, "ambiguous beside 'acme'"),
        (RIGHT | {"scope": "All"}, "ambiguous beside 'all'"),
        ({"input": "x", "scope": "acme"}, "output. Field required"),
        (scoped | {"output": " "}, "both an input and an output"),
        (scoped | {"ouput": "x"}, "Unknown field 'ouput'"),
        (scoped | {"output": "two\nlines"}, "ends an answer"),
        (scoped | {"output": "word " * 300}, "never be shown"),
        (scoped | {"input": "w" * 100_001}, "at most 100,000"),
        (scoped | {"messages": said("a", "b")}, "Unknown field"),
        ({"messages": said("a"), "scope": "acme"}, "the assistant's reply"),
        ({"messages": [{"content": "a"}], "scope": "acme"}, "role"),
        ({"messages": said(photo, "a door"), "scope": "acme"}, "an image"),
    ]:
        response = client.post("/faq/examples", json=body, headers=EDITOR)
        assert (response.status_code, cause in response.text) == (400, True), response.text
    assert not list(tmp_path.iterdir())


def test_a_correction_stays_in_its_scope_unless_it_names_the_shared_one(serve):
    client = serve(access=EDITING, shared_scope="all")
    private = client.post("/faq/examples", json=RIGHT, headers=EDITOR | {"X-Epr-Scope": "7"}).json()["id"]
    client.post("/faq/examples", json={"input": "sing", "output": "sing()", "scope": "all"}, headers=EDITOR)
    assert ["bolt(shed)" in served(client, scope=scope) for scope in ("7", "acme", None)] == [True, False, False]
    assert served(client).keys() >= {"lock(shed)", "sing()"}
    assert "ambiguous" in client.post("/faq/examples", json=RIGHT | {"scope": "7.0"}, headers=EDITOR).text
    assert client.delete(f"/faq/examples/{private}", headers=EDITOR | {"X-Epr-Scope": "acme"}).status_code == 404


def test_a_chat_is_masked_before_it_is_written_and_leads_the_examples_for_that_chat(serve, tmp_path):
    pool = [Example("yes", "Booked.", "user: a table\nassistant: Tonight?")]
    client = serve(
        access=EDITING, retriever=Retriever(*bm25_parts(pool, Template(CHATS, conversations=True, mask=True)))
    )
    turns = said("write to ann@shop.test", "Now?", "yes", "Sent to ann@shop.test.")
    client.post("/faq/examples", json={"messages": turns}, headers=EDITOR)
    assert "ann@" not in (tmp_path / "faq.corrections.jsonl").read_text()
    assert list(served(client, input="yes", context=turns[:2])) == ["Sent to user1@example.com.", "Booked."]


def test_a_chats_system_message_is_no_part_of_a_correction_where_it_is_none_of_a_query(serve):
    retriever = Retriever(
        *bm25_parts([Example("lock the shed", "lock(shed)"), Example("a", "b", "c")], Template(CHATS))
    )
    client, system = serve(access=EDITING, retriever=retriever), {"role": "system", "content": "Be brief."}
    client.post("/faq/examples", json={"messages": [system, *said(*RIGHT.values())]}, headers=EDITOR)
    assert list(served(client, context=[system])) == ["bolt(shed)", "b"]


def test_a_disk_that_refuses_a_correction_is_the_servers_fault_and_nothing_is_acknowledged(serve, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    client = serve(access=EDITING, scoped=False)
    response = client.post("/faq/examples", json=RIGHT, headers=EDITOR)
    assert (response.status_code, "No space left" in response.text) == (507, True)
    assert "bolt(shed)" not in served(client)

"""Customers stay apart over HTTP, in what the server replies and in what it sends to the LM."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from epr_assets.runtime.vote import Certificate
from epr_assets.server.guard import Access
from tests.chats import called, result, retriever_of, said
from tests.runtime.test_requests import MARKED_ROWS, SCOPES, marked_log
from tests.server.conftest import upstream
from tests.servers import HOST, answer, mock_server

TURNS = [said("user", "book"), called("x"), result("ok")]
REQUESTS = [
    *((route, {"input": "book", "k": 99}) for route in ("select", "prompt", "messages")),
    ("messages", {"input": "ok", "context": TURNS[:2]}),
    ("v1/chat/completions", {"messages": TURNS}),
    ("v1/chat/completions", {"messages": TURNS[:1], "n": 2}),
    ("v1/chat/completions", {"messages": TURNS[:1], "stream": True}),
    ("v1/responses", {"input": "book"}),
    ("v1/responses", {"input": "book", "store": True}),
]


def test_no_scopes_marker_reaches_another_scope_by_any_route(serve, tmp_path):
    @settings(max_examples=5)
    @example([("alder", True, False), ("birch", True, True), ("", False, False)], [])
    @given(MARKED_ROWS, st.sampled_from([[], ["tools"]]))
    def check(rows, omitted):
        (tmp_path / "faq.corrections.jsonl").unlink(missing_ok=True)
        retriever, _, log = retriever_of(marked_log(rows), max_examples=None, certificate=Certificate(0.02, 0.0))
        client = serve(upstream(lm.url, omit_fields=omitted), Access(HOST, edit_token="edit"), retriever)
        client.headers["Authorization"] = "Bearer edit"
        ids = {scope: [one.id for one in log.examples if one.scope == scope] for scope in SCOPES}
        for scope in SCOPES[:2]:
            fixed = f"{scope} fixed"
            for body in ({"input": "book", "output": fixed}, {"messages": [*TURNS, said("assistant", fixed)]}):
                ids[scope].append(client.post("/faq/examples", json=body | {"scope": scope}).json()["id"])
        for scope in [*SCOPES, "stranger", ""]:
            lm.requests.clear()
            client.headers["X-Epr-Scope"] = scope
            replies = [client.post(f"/faq/{route}", json=body) for route, body in REQUESTS]
            replies += map(client.get, ["/health", "/metrics"])
            assert all(reply.is_success for reply in replies)
            seen = str([(reply.text, reply.headers) for reply in replies] + [sent.body for sent in lm.requests])
            others = [other for other in SCOPES if other != scope]
            assert not [mark for other in others for mark in (other, *ids[other]) if mark in seen]
            for foreign in (one for other in others for one in ids[other][-1:] if scope):
                assert client.delete(f"/faq/examples/{foreign}").status_code == 404
            if scope in SCOPES[:2]:
                voted = [reply.text for reply in replies if reply.headers.get("X-Epr-Answered-By") == "vote"]
                assert len(voted) == 3 and all(f"{scope} fixed" in text for text in voted)
                assert len(lm.requests) == 2 and all(f"{scope} fixed" in str(sent.body) for sent in lm.requests)

    with mock_server(lambda request: answer("done")) as lm:
        check()

import threading
from contextlib import ExitStack

import httpx2
import openai
import pytest

from epr_assets.runtime.endpoint import Endpoint
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.server.app import Served, listen, make_app, make_server
from epr_assets.server.editing import Editor
from epr_assets.server.guard import Access
from epr_assets.server.upstream import Upstream
from tests.registered import bm25_parts
from tests.servers import HOST

POOL = [
    Example("lock the shed", "lock(shed)"),
    Example("lock a gate", "lock(gate)"),
    Example("dim my lamp", "dim(lamp)"),
    Example("lock the shed door", "acme(shed)", scope="acme"),
    Example("feed our cat", "feed(Miez)", scope="Müller"),
]
KEY = "sk-made/up-for-the-tests"


def upstream(url, key=KEY, timeout=30, **settings):
    return Upstream(Endpoint(url, "MY_KEY", key), timeout, **settings)


def official(client, key="unused"):
    return openai.OpenAI(base_url=str(client.base_url.join("/faq/v1")), api_key=key, max_retries=0)


def measured(client, name):
    """The value of one of the dataset's counters."""
    (line,) = (one for one in client.get("/metrics").text.splitlines() if one.startswith(f"epr_{name}_total"))
    return float(line.split()[-1])


@pytest.fixture
def retriever():
    return Retriever(*bm25_parts(POOL), 7)


@pytest.fixture
def serve(retriever, tmp_path):
    """Start the real server on a thread, always on loopback, with the dataset `faq`. Give a client for it."""
    with ExitStack() as stack:

        def start(upstream=None, access=None, retriever=retriever, **scoping):
            retriever.follow_corrections(tmp_path / "faq.corrections.jsonl")
            served = Served(Editor(retriever, **scoping), upstream)
            server = make_server(make_app({"faq": served}, access or Access(HOST)))
            listener = stack.enter_context(listen(HOST, 0))
            address = f"http://{HOST}:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(httpx2.Client(base_url=address, timeout=30, trust_env=False))

        yield start

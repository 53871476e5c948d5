import threading
from contextlib import ExitStack

import httpx2
import pytest

from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.server.app import Served, listen, make_app, make_server
from epr_assets.server.guard import Access
from tests.registered import bm25_parts
from tests.servers import HOST

POOL = [
    Example("lock the shed", "lock(shed)"),
    Example("lock a gate", "lock(gate)"),
    Example("dim my lamp", "dim(lamp)"),
    Example("lock the shed door", "acme(shed)", scope="acme"),
    Example("feed our cat", "feed(Miez)", scope="Müller"),
]


@pytest.fixture
def retriever():
    return Retriever(*bm25_parts(POOL), 7)


@pytest.fixture
def serve(retriever):
    """Start the real server on a thread, always on loopback, with the dataset `faq`. Give a client for it."""
    with ExitStack() as stack:

        def start(upstream=None, access=None):
            server = make_server(make_app({"faq": Served(retriever, upstream)}, access or Access(HOST)))
            listener = stack.enter_context(listen(HOST, 0))
            address = f"http://{HOST}:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(httpx2.Client(base_url=address, timeout=30, trust_env=False))

        yield start

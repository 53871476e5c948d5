"""Small model-written chats, and a BM25 retriever over a log of them."""

import json
from dataclasses import replace

from epr_assets.data.conversations import read_log, with_setups
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import Template
from tests.registered import bm25_parts


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(name, call_id="c1", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return said("assistant", None, tool_calls=[{"id": call_id, "type": "function", "function": function}])


def result(value, call_id="c1"):
    return said("tool", value if isinstance(value, str) else json.dumps(value), tool_call_id=call_id)


def call_text(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


TOOLS = [tool("find_table"), tool("book_table")]


def booking(town, table, system="You book tables."):
    return [
        said("system", system),
        said("user", f"Book a table in {town}."),
        called("find_table", town=town),
        result({"table": table, "waiter": "Ida"}),
        said("assistant", f"Shall I book {table}?"),
        said("user", "yes"),
        called("book_table", "c2", table=table),
        result("booked", "c2"),
        said("assistant", f"It is yours, in {town}."),
        said("user", "Thanks!"),
        said("assistant", "Goodbye!"),
    ]


def retriever_of(conversations, **limits):
    """Return a retriever over the log, its packer, and the log."""
    log = read_log(conversations)
    template = replace(Template.suited_to(log.examples, None, "", numbered_steps=False), mask=True)
    searcher, packer = bm25_parts(log.examples, with_setups(template, log.setups))
    packer = replace(packer, **{"chat": True} | limits)
    return Retriever(searcher, packer), packer, log

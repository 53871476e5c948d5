"""The time of `epr add` on an agent's log, beside that of only parsing the log's JSON."""

import contextlib
import json
import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from benchmarks.measure import Options, Row, timed
from epr_assets.config.adding import add_dataset
from epr_assets.data.demo import generate


def rows(options: Options) -> list[Row]:
    turns = 200 if options.toy else 100_000
    return [_row(turns, length) for length in (1, 10)]


def write_log(path: Path, turns: int, length: int) -> None:
    """Write chats of `length` replies each, with the demo's requests. Every fourth reply is a call."""
    parameters = {"type": "object", "properties": {"code": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "run", "description": "Run code.", "parameters": parameters}}]
    examples = generate("train", turns)
    with path.open("w") as file:
        for start in range(0, turns, length):
            messages: list[object] = [{"role": "system", "content": "You are a home assistant."}]
            for at, example in enumerate(examples[start : start + length], start):
                asked = {"role": "user", "content": example.input}
                call = {"id": "c", "function": {"name": "run", "arguments": json.dumps({"code": example.output})}}
                if at % 4 == 0:
                    messages += [asked, {"role": "assistant", "tool_calls": [call]}]
                elif at % 4 == 1 and at > start:
                    result = {"role": "tool", "tool_call_id": "c", "content": json.dumps({"job": at, "state": "done"})}
                    messages += [result, {"role": "assistant", "content": f"Job {at} is done."}]
                else:
                    messages += [asked, {"role": "assistant", "content": f"I would run {example.output}."}]
            file.write(json.dumps({"messages": messages, "tools": tools}) + "\n")


def _row(turns: int, length: int) -> Row:
    with TemporaryDirectory() as folder, contextlib.chdir(folder), mock.patch.dict(os.environ, EPR_HOME=".epr"):
        write_log(path := Path("log.jsonl"), turns, length)
        names = (f"log{number}" for number in count())
        added = timed(lambda: add_dataset(next(names), {"train": [path.name]}, None, {}), 1, warm_up=list)
        parsed = timed(lambda: sum(bool(json.loads(line)) for line in path.read_text().splitlines()), 1)
    work = f"`epr add`, {turns:,} turns, {length} a chat"
    return Row(work, "`json.loads` alone", added.seconds, parsed.seconds, "s", parsed.seconds / added.seconds)

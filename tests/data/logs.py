"""Small model-written logs, and ways to save and read them."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

from epr_assets.config.project import connect_to_mlflow
from epr_assets.data.own import OwnDataset, OwnFiles

RING = '{"name": "ring", "arguments": {"at": 7}}'
SCHEMA = {"type": "object", "properties": {"at": {"type": "integer"}}}
FUNCTION = {"name": "ring", "description": "Set an alarm.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(*functions):
    calls = [
        {"id": "c", "type": "function", "function": {"name": name, "arguments": given}} for name, given in functions
    ]
    return said("assistant", None, tool_calls=calls)


def chat(request, reply, system=None):
    reply = said("assistant", reply) if isinstance(reply, str) else reply
    return [*([said("system", system)] if system else []), said("user", request), reply]


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            cells = [[cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows]
            csv.writer(file).writerows([rows[0], *cells])
    else:
        text = json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows))
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def dataset(folder, rows, name="t.jsonl", **keys):
    return OwnDataset("x", OwnFiles(train=write(folder / name, rows).name, **keys), folder, connect_to_mlflow)


def pairs(file):
    return [(example.input, example.output) for example in file.examples]


ASKED = said("user", "wake me")
CALL = called(("ring", '{"at":7}'))

"""Sixteen clients ask `epr serve` for prompts while its champion changes, and then ask `mlflow models serve`."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import inputs
from benchmarks.measure import Options, Row
from epr_assets.data import demo
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.server import TrackingServer
from tests.servers import HOST, free_port
from tests.workspace import Workspace, answers_http, wait_for

CLIENTS = 16
WORK = f"prompts over HTTP, {CLIENTS} clients"


@dataclass(frozen=True)
class Call:
    text: str
    reply: dict[str, Any]
    start: float
    end: float


def rows(options: Options) -> list[Row]:
    seconds, texts = 1 if options.toy else 20, [example.input for example in demo.generate("dev", 200)]
    with TemporaryDirectory() as folder, patch.dict(os.environ, EPR_HOME=f"{folder}/.epr", MLFLOW_TRACKING_URI=""):
        workspace = _with_two_versions(Path(folder), options)
        server = TrackingServer(workspace.home)
        ours = _ours(workspace, Registry(server, "demo"), texts, seconds)
        theirs = _theirs(workspace, server, texts, seconds)
    prompts = {call.text: call.reply["predictions"][0]["prompt"] for call in theirs}
    first = [call for call in ours if call.reply["version"] == 1]
    if not first or any(prompts.get(call.text, call.reply["prompt"]) != call.reply["prompt"] for call in first):
        raise AssertionError("The two servers give different prompts from version 1.")
    (rate, p99), (their_rate, their_p99) = _rate_and_p99(ours), _rate_and_p99(theirs)
    moved = f"none of {len(ours):,} requests failed; the champion changed after {len(first):,}"
    return [
        Row(WORK, "mlflow models serve", rate, their_rate, "requests/s", rate / their_rate, moved),
        Row(f"{WORK}: p99", "mlflow models serve", p99, their_p99, "ms", their_p99 / p99, "the same prompts"),
    ]


def _with_two_versions(folder: Path, options: Options) -> Workspace:
    """Register `sbert`, which needs no training, over two sizes of the demo's pool."""
    with inputs.model_name(options) as lm, inputs.encoder_name(options) as encoder:
        workspace = Workspace(folder, {"registry.method": "sbert", "lm.scoring": lm, "retrieval.sbert_model": encoder})
        for size in (60, 80) if options.toy else (500, 600):
            workspace.compute("demo", "registered_model", overrides={"data.demo_rows": size})
    return workspace


def _ours(workspace: Workspace, registry: Registry, texts: Sequence[str], seconds: float) -> list[Call]:
    def change_the_champion() -> None:
        time.sleep(seconds / 4)
        registry.promote(2)
        time.sleep(seconds * 3 / 4)
        wait_for(lambda: _post(port, "/demo/prompt", {"input": "x"})["version"] == 2, "the new champion")

    port = free_port()
    registry.promote(1)
    with workspace.started("serve", "--port", str(port)):
        wait_for(lambda: answers_http(f"http://{HOST}:{port}/health"), "epr serve")
        return _load(port, "/demo/prompt", {text: {"input": text} for text in texts}, change_the_champion)


def _theirs(workspace: Workspace, server: TrackingServer, texts: Sequence[str], seconds: float) -> list[Call]:
    port, programs = free_port(), Path(sys.executable).parent
    command = f"-m mlflow models serve -m models:/epr-demo/1 --env-manager local --host {HOST} --port {port}"
    environment = {"MLFLOW_TRACKING_URI": server.uri, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    with workspace.started(*command.split(), program=sys.executable, **environment):
        wait_for(lambda: answers_http(f"http://{HOST}:{port}/ping"), "mlflow models serve")
        bodies = {text: {"dataframe_records": [{"input": text}]} for text in texts}
        return _load(port, "/invocations", bodies, lambda: time.sleep(seconds))


def _load(port: int, path: str, bodies: dict[str, Any], meanwhile: Callable[[], None]) -> list[Call]:
    """Each client keeps one connection, and asks again as soon as it is answered. Any failure is raised."""
    over, asked = threading.Event(), list(bodies.items())

    def client(number: int) -> list[Call]:
        calls, own = [], cycle(asked[number::CLIENTS])
        with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
            while not over.is_set():
                (text, body), start = next(own), time.perf_counter()
                calls.append(Call(text, _ask(connection, path, body), start, time.perf_counter()))
        return calls

    _post(port, path, asked[0][1])
    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = threads.map(client, range(CLIENTS))
        try:
            meanwhile()
        finally:
            over.set()
        return [call for calls in clients for call in calls]


def _post(port: int, path: str, body: object) -> dict[str, Any]:
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        return _ask(connection, path, body)


def _ask(connection: HTTPConnection, path: str, body: object) -> dict[str, Any]:
    connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    if response.status != 200:
        raise AssertionError(f"A request failed with status {response.status}: {response.read()!r}")
    return dict(json.load(response))


def _rate_and_p99(calls: Sequence[Call]) -> tuple[float, float]:
    seconds = max(call.end for call in calls) - min(call.start for call in calls)
    return len(calls) / seconds, float(np.percentile([call.end - call.start for call in calls], 99)) * 1000

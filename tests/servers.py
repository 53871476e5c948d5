"""Servers on 127.0.0.1 that a test starts and stops: real ones, and a mock for faults."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[1]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@contextmanager
def listening(arguments: Sequence[str], port: int, seconds: float = 120) -> Iterator[subprocess.Popen[bytes]]:
    """Run Python with these arguments, offline and on one thread, and wait until it listens on the port."""
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + seconds
            while not _accepts(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{arguments} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.1)
            yield process
        finally:
            process.kill()
            process.wait()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def add_chat_template(folder: str) -> None:
    """Let a tiny model be served for chat. It reads the turns' contents joined, with nothing between them."""
    Path(folder, "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")


@contextmanager
def transformers_server(model: str) -> Iterator[str]:
    """The URL of `transformers serve`, for a model in a folder or already downloaded."""
    port = free_port()
    options = f"--host {HOST} --port {port} --device cpu --dtype float32"
    with listening(["-m", "transformers.cli.transformers", "serve", model, *options.split()], port):
        yield f"http://{HOST}:{port}/v1"


@contextmanager
def dask_scheduler() -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Its address and process. Without an explicit host, Dask finds its own by routing to a public address."""
    port = free_port()
    options = f"--host {HOST} --port {port} --no-dashboard --dashboard-address {HOST}:0"
    with listening(["-m", "dask", "scheduler", *options.split()], port) as process:
        yield f"tcp://{HOST}:{port}", process


@contextmanager
def dask_worker(scheduler: str, threads: int = 1) -> Iterator[subprocess.Popen[bytes]]:
    """It has no nanny, so killing the process kills the worker for good."""
    port = free_port()
    options = (
        f"--host {HOST} --worker-port {port} --nthreads {threads} --memory-limit 0 "
        f"--no-nanny --no-dashboard --dashboard-address {HOST}:0"
    )
    with listening(["-m", "dask", "worker", scheduler, *options.split()], port) as process:
        yield process


@dataclass
class Request:
    path: str
    body: dict[str, Any]
    authorization: str
    headers: dict[str, str]


@dataclass
class Response:
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Mock:
    url: str
    requests: list[Request]


def answer(text: str | None, finish_reason: str = "stop") -> Response:
    """A reply that suits both the chat and the completions API."""
    return Response({"choices": [{"text": text, "message": {"content": text}, "finish_reason": finish_reason}]})


def fault(status: int, message: str = "fault", retry_after: float = 0.001) -> Response:
    return Response({"error": {"message": message}}, status, {"Retry-After": str(retry_after)})


def turn(finish_reason: str = "stop", **message: Any) -> Response:
    return Response({"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish_reason}]})


def broken_rule(body: dict[str, Any]) -> str | None:
    """Name a rule of OpenAI's chat API, on tools or on the order and form of messages, that the request breaks."""
    if body.get("tools") == [] or len(body.get("tools", ())) > 128:
        return "tools must have 1 to 128 entries"
    for tool in body.get("tools", ()):
        if tool.get("type") != "function" or not re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"], re.ASCII):
            return "a tool must be a function with a plain name"
    waiting, used = set(), set()
    for message in body["messages"]:
        role, calls = message["role"], message.get("tool_calls")
        if role not in ("system", "developer", "user", "assistant", "tool"):
            return f"there is no role {role}"
        if not isinstance(message.get("content"), str | list) and not calls:
            return "content must be text, except beside tool_calls"
        if role == "tool" and message.get("tool_call_id") not in waiting:
            return "a tool message must answer a call of the assistant's turn before it"
        if role != "tool" and waiting:
            return "each call must be answered by a tool message before the chat goes on"
        if calls is not None and (role != "assistant" or not calls):
            return "only the assistant has tool_calls, and never an empty list of them"
        waiting.discard(message.get("tool_call_id"))
        for call in calls or ():
            if call.get("type") != "function" or not isinstance(call["function"]["arguments"], str):
                return "a call must be to a function, with its arguments as a string"
            if not 0 < len(call.get("id", "")) <= 40 or call["id"] in used:
                return "a call needs an id of its own, of up to 40 characters"
            waiting.add(call["id"])
            used.add(call["id"])
    return "the last calls have no results" if waiting else None


def strict_tool_caller(request: Request) -> Response:
    """Refuse what OpenAI's API would refuse, and else repeat the nearest example's calls."""
    if rule := broken_rule(request.body):
        return fault(400, rule)
    shown = [message["tool_calls"] for message in request.body["messages"] if message.get("tool_calls")]
    return turn("tool_calls", content=None, tool_calls=shown[-1]) if shown else turn(content="Which tool?")


@contextmanager
def mock_server(respond: Callable[[Request], Response], pages: dict[str, Response] | None = None) -> Iterator[Mock]:
    """`respond` runs on a thread for each POST, and `pages` answers GETs.

    A body that is a string is sent as it is, and an iterator of strings in turn.
    """
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(self.path, body, self.headers.get("Authorization", ""), dict(self.headers))
            requests.append(request)
            self._send(respond(request))

        def do_GET(self) -> None:
            self._send((pages or {}).get(self.path.partition("?")[0], Response({}, 404)))

        def _send(self, response: Response) -> None:
            content = response.body if isinstance(response.body, str | Iterator) else json.dumps(response.body)
            with suppress(ConnectionError):
                self.send_response(response.status)
                for name, value in {"Content-Type": "application/json", **response.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in [content] if isinstance(content, str) else content:
                    self.wfile.write(piece.encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield Mock(f"http://{HOST}:{server.server_port}/v1", requests)
        finally:
            server.shutdown()

"""The routes, the uvicorn server that puts them on a port, and an export's command that starts it."""

import copy
import errno
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import uvicorn
from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from epr_assets import files
from epr_assets.errors import EprError, unknown
from epr_assets.runtime.corrections import WriteFailed
from epr_assets.runtime.endpoint import endpoint, read_key
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.server import bodies
from epr_assets.server.apis import Api, ChatCompletions, Responses
from epr_assets.server.bodies import Refusal, checked, error_response, read_json, read_scope
from epr_assets.server.editing import Editor
from epr_assets.server.guard import EDIT_TOKEN_VARIABLE, TOKEN_VARIABLE, Access, Guard
from epr_assets.server.metrics import Metrics
from epr_assets.server.proxy import Proxy
from epr_assets.server.upstream import Upstream, open_client

_ROUTES = (
    "POST /NAME/select, /NAME/prompt, /NAME/messages, /NAME/examples, /NAME/v1/chat/completions or "
    "/NAME/v1/responses, DELETE /NAME/examples/ID, or GET /NAME/v1/models, /health or /metrics"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Served:
    """What the server holds for one dataset."""

    editor: Editor
    upstream: Upstream | None = None

    @property
    def retriever(self) -> Retriever:
        return self.editor.retriever


def make_app(datasets: Mapping[str, Served], access: Access) -> FastAPI:
    client, metrics = open_client(), Metrics({name: served.retriever for name, served in datasets.items()})

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # More threads than cores would retrieve no faster, and would starve the one that loads a new champion.
        current_default_thread_limiter().total_tokens = max(2, os.cpu_count() or 0)
        async with client:
            yield

    # FastAPI's telemetry would record the messages of exceptions, which may quote a request.
    app = FastAPI(
        lifespan=lifespan, openapi_url=None, redirect_slashes=False, telemetry={"tracing": False, "logs": False}
    )
    app.add_middleware(Guard, access=access)
    app.add_middleware(metrics.measuring)

    def find(name: str) -> Served:
        if name not in datasets:
            raise Refusal(404, str(unknown("dataset", name[:60], datasets)))
        return datasets[name]

    def proxy(name: str) -> Proxy:
        if not (upstream := find(name).upstream):
            raise Refusal(404, f"{name} has no chat model. Set server.url in epr.toml, or give an export --url.")
        return Proxy(name, find(name).retriever, upstream, client, metrics)

    async def retrieve(name: str, request: Request, answer: Callable[..., dict[str, Any]]) -> Response:
        served, body = find(name), await read_json(request)

        def respond() -> Response:
            # A copy follows no alias and no file, so all parts of one answer come from one state.
            query, retriever = checked(bodies.Query, body), copy.deepcopy(served.retriever)
            bodies.check_length(query.input, query.context)
            options = query.model_dump(include={"context", "k", "min_score"}, exclude_none=True)
            found = answer(retriever, query.input, scope=read_scope(request, query.scope), **options)
            return JSONResponse(found | {"version": retriever.version})

        return await run_in_threadpool(respond)

    async def converse(name: str, request: Request, api: type[Api]) -> Response:
        found, scope, body = proxy(name), read_scope(request), await read_json(request, bodies.MOST_CHAT_BYTES)
        return await run_in_threadpool(lambda: found.respond(api(body), scope))

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"versions": {name: served.retriever.version for name, served in datasets.items()}})

    @app.get("/metrics", name="metrics")
    async def measurements() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/{name}/select")
    async def select(name: str, request: Request) -> Response:
        return await retrieve(name, request, _select)

    @app.post("/{name}/prompt")
    async def prompt(name: str, request: Request) -> Response:
        return await retrieve(name, request, _prompt)

    @app.post("/{name}/messages")
    async def messages(name: str, request: Request) -> Response:
        return await retrieve(name, request, _messages)

    @app.post("/{name}/examples")
    async def correct(name: str, request: Request) -> Response:
        access.check_editor(request.headers)
        editor, body = find(name).editor, await read_json(request)
        given = checked(bodies.ChatCorrection if "messages" in body else bodies.Correction, body)
        fields = dict(given) | {"scope": read_scope(request, given.scope)}
        record: Callable[..., Example] = editor.correct_chat if "messages" in body else editor.correct
        example = await run_in_threadpool(record, **fields)
        return JSONResponse({"id": example.id})

    @app.delete("/{name}/examples/{example_id}")
    async def remove(name: str, example_id: str, request: Request) -> Response:
        access.check_editor(request.headers)
        await run_in_threadpool(find(name).editor.remove, example_id, read_scope(request))
        return JSONResponse({"id": example_id})

    @app.post("/{name}/v1/chat/completions")
    async def chat(name: str, request: Request) -> Response:
        return await converse(name, request, ChatCompletions)

    @app.post("/{name}/v1/responses")
    async def responses(name: str, request: Request) -> Response:
        return await converse(name, request, Responses)

    @app.get("/{name}/v1/models")
    async def models(name: str) -> Response:
        return proxy(name).relay("models")

    @app.exception_handler(EprError)
    async def refuse(_: Request, error: EprError) -> Response:
        status = error.status if isinstance(error, Refusal) else 507 if isinstance(error, WriteFailed) else 400
        return error_response(status, str(error))

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, f"{error.detail}. Use {_ROUTES}.")

    return app


def _select(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    return {"examples": [vars(example) for example in retriever.select(text, **options)]}


def _prompt(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    return {"prompt": retriever.prompt(text, **options), "stop": retriever.stop}


def _messages(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    tools = retriever.tools_for(options["scope"])
    return {"messages": retriever.messages(text, **options)} | ({"tools": tools} if tools else {})


def serve(load: Callable[[], Mapping[str, Served]], host: str, port: int) -> None:
    """Serve until Ctrl-C or SIGTERM. The tokens and the port are checked before `load` takes its time."""
    access = Access(host, read_key(TOKEN_VARIABLE), read_key(EDIT_TOKEN_VARIABLE))
    with listen(host, port) as listener:
        datasets = load()
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        for name, served in datasets.items():
            lm = served.upstream.endpoint if served.upstream else None
            if lm and lm.key and lm.key in (access.token, access.edit_token):
                variable = TOKEN_VARIABLE if lm.key == access.token else EDIT_TOKEN_VARIABLE
                raise EprError(
                    f"{variable} is also the key in {lm.key_variable}, so callers would hold your key, and "
                    f"server.url your token. Put a secret of its own in {variable}."
                )
            chats = f"chats go on to {lm.url}" if lm else "no chats, as it has no chat model"
            edits = f"corrections go to {served.editor.file.path}" if access.edit_token else "editing is off"
            log.info("%s/%s: version %s; %s; %s.", address, name, served.retriever.version, chats, edits)
        log.info("Press Ctrl-C to stop.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            make_server(make_app(datasets, access)).run([listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise EprError(f"Port {port} is taken. Stop what uses it, or choose another with --port.") from None
        raise EprError(f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port.") from None
    # asyncio sets this only on sockets of its own making. Without it, an answer's body waits 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(app: FastAPI) -> uvicorn.Server:
    """Return the server. It keeps no access log, since an address may hold a user's text or a key."""
    config = uvicorn.Config(
        app,
        ws="none",
        access_log=False,
        log_config=None,
        log_level="error",
        # This outlasts the idle connections of clients and load balancers, so none is closed under a request.
        timeout_keep_alive=125,
        timeout_graceful_shutdown=30,
    )
    return uvicorn.Server(config)


def export_command(dataset: str, load: Callable[[Path], Retriever], settings: Path) -> click.Group:
    """Return an export's `python -m epr_NAME`. `settings` is the file in which `epr export` left its settings."""

    @click.command("serve")
    @click.option("--url", help="The base URL of the chat model's server. Without one, no chats are served.")
    @click.option("--key-variable", metavar="NAME", help="Holds that server's key. Default: a key for OpenAI alone.")
    @click.option(
        "--corrections", type=click.Path(path_type=Path), default=f"{dataset}.corrections.jsonl", show_default=True
    )
    @click.option("--port", type=click.IntRange(1, 65535), default=8400, show_default=True)
    @click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, it needs EPR_SERVE_TOKEN.")
    def run(url: str | None, key_variable: str | None, corrections: Path, port: int, host: str) -> None:
        """Serve the retriever over HTTP. With EPR_EDIT_TOKEN set, it takes corrections."""

        def served() -> dict[str, Served]:
            saved = files.read_json(settings)
            upstream = Upstream(endpoint(url, key_variable), **saved["upstream"]) if url else None
            return {dataset: Served(Editor(load(corrections), **saved["editor"]), upstream)}

        # Only our own log: the HTTP client's would name each call.
        logging.basicConfig(format="%(message)s")
        log.setLevel(logging.INFO)
        try:
            serve(served, host, port)
        except EprError as error:
            raise click.UsageError(str(error)) from None

    return click.Group(commands=[run])

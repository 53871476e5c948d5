"""The routes of `epr serve`, and the uvicorn server that puts them on a port."""

import copy
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import uvicorn
from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from epr_assets.errors import EprError, unknown
from epr_assets.runtime.retriever import Retriever
from epr_assets.server.bodies import Query, Refusal, checked, context_beside, error_response, read_json, read_scope
from epr_assets.server.chat import with_examples
from epr_assets.server.guard import Access, Guard
from epr_assets.server.upstream import Relay, Upstream, open_client

_ROUTES = "POST /NAME/select, /NAME/prompt, /NAME/messages or /NAME/v1/chat/completions, or GET /health"


@dataclass(frozen=True)
class Served:
    """This is what the server holds for one dataset."""

    retriever: Retriever
    upstream: Upstream | None = None


def make_app(datasets: Mapping[str, Served], access: Access) -> FastAPI:
    client = open_client()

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

    def find(name: str) -> Served:
        if name not in datasets:
            raise Refusal(404, str(unknown("dataset", name[:60], datasets)))
        return datasets[name]

    async def retrieve(name: str, request: Request, answer: Callable[..., dict[str, Any]]) -> Response:
        retriever, body = _as_it_is_now(find(name)), await read_json(request)

        def respond() -> Response:
            query = checked(Query, body)
            context, scope = context_beside(query.input, query.context), read_scope(request, query.scope)
            limits = query.model_dump(include={"k", "min_score"}, exclude_none=True)
            found = answer(retriever, query.input, context=context, scope=scope, **limits)
            return JSONResponse(found | {"version": retriever.version})

        return await run_in_threadpool(respond)

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"versions": {name: served.retriever.version for name, served in datasets.items()}})

    @app.post("/{name}/select")
    async def select(name: str, request: Request) -> Response:
        return await retrieve(name, request, _select)

    @app.post("/{name}/prompt")
    async def prompt(name: str, request: Request) -> Response:
        return await retrieve(name, request, _prompt)

    @app.post("/{name}/messages")
    async def messages(name: str, request: Request) -> Response:
        return await retrieve(name, request, _messages)

    @app.post("/{name}/v1/chat/completions")
    async def chat(name: str, request: Request) -> Response:
        if not (upstream := find(name).upstream):
            raise Refusal(404, f"{name} has no chat model. Set server.url in epr.toml, and start `epr serve` again.")
        retriever, scope, body = _as_it_is_now(find(name)), read_scope(request), await read_json(request)
        return await run_in_threadpool(
            lambda: Relay(client, upstream, with_examples(retriever, body, scope, upstream.takes_tools))
        )

    @app.exception_handler(EprError)
    async def refuse(_: Request, error: EprError) -> Response:
        return error_response(error.status if isinstance(error, Refusal) else 400, str(error))

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, f"{error.detail}. Use {_ROUTES}.")

    return app


def _as_it_is_now(served: Served) -> Retriever:
    """A copy costs nothing and follows no alias, so all parts of one answer come from one version."""
    return copy.deepcopy(served.retriever)


def _select(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    return {"examples": [vars(example) for example in retriever.select(text, **options)]}


def _prompt(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    return {"prompt": retriever.prompt(text, **options), "stop": retriever.stop}


def _messages(retriever: Retriever, text: str, **options: Any) -> dict[str, Any]:
    tools = retriever.tools
    return {"messages": retriever.messages(text, **options)} | ({"tools": tools} if tools else {})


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
    """There is no access log, since an address may hold a user's text or a key."""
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

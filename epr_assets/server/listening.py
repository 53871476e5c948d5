"""The routes are put on a port here, by uvicorn."""

import errno
import socket

import uvicorn
from fastapi import FastAPI

from epr_assets.errors import EprError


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

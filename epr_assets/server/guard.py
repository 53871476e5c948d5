"""The server can spend a key and show every scope, so each request passes this guard first."""

import hmac
import logging
import re
import traceback
from dataclasses import dataclass, field
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from epr_assets.errors import EprError
from epr_assets.server.bodies import error_response

TOKEN_VARIABLE = "EPR_SERVE_TOKEN"

_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    """This says who may call a server that listens on `host`. Where there is a token, every caller needs it."""

    host: str
    token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise EprError(
                f"On {self.host!r}, other machines could read every scope and spend your key. Put a long random "
                f"secret in {TOKEN_VARIABLE}, which callers then send as their bearer token, or leave --host out."
            )

    def refusal(self, headers: Headers) -> Response | None:
        # A web page can make its visitor's browser call loopback, directly or under a name that the page controls.
        if _is_loopback(self.host):
            if not _names_loopback(headers.get("host", "")):
                return error_response(403, "The Host header names another machine. Call 127.0.0.1 or localhost.")
            if "origin" in headers and not _names_loopback(headers["origin"].partition("://")[2]):
                return error_response(403, "The Origin header names another site, whose pages may not call here.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if self.token and not (right and scheme.lower() == "bearer"):
            response = error_response(401, f"Send the server's {TOKEN_VARIABLE} as 'Authorization: Bearer TOKEN'.")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        return None


@dataclass(frozen=True)
class Guard:
    """This middleware turns strangers away. It also logs a fault without its message, which may quote the request."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            await (self.access.refusal(Headers(scope=scope)) or self.app)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s, at:\n%s", type(error).__name__, frames)
            await error_response(500, "The server failed. Its log says where.")(scope, receive, send)


def _names_loopback(host_and_port: str) -> bool:
    parts = _HOST.fullmatch(host_and_port)
    return parts is not None and _is_loopback(parts["ipv6"] or parts["name"])


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False

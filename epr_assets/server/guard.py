"""Who may call: the server can spend a key, show every scope and change the examples, so each request passes here."""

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
from epr_assets.server.bodies import Refusal, error_response

TOKEN_VARIABLE, EDIT_TOKEN_VARIABLE = "EPR_SERVE_TOKEN", "EPR_EDIT_TOKEN"

_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    """The tokens of a server that listens on `host`. Reading needs `token` if it is set, and editing `edit_token`."""

    host: str
    token: str = field(default="", repr=False)
    edit_token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise EprError(
                f"On {self.host!r}, other machines could read every scope and spend your key. Put a long random "
                f"secret in {TOKEN_VARIABLE}, which callers then send as their bearer token, or leave --host out."
            )
        if self.token and self.token == self.edit_token:
            raise EprError(f"{EDIT_TOKEN_VARIABLE} equals {TOKEN_VARIABLE}, so every reader could edit. Change one.")

    def refusal(self, headers: Headers) -> Response | None:
        """Return the answer to a caller who may not even read."""
        # A web page can make its visitor's browser call loopback, directly or under a name that the page controls.
        if _is_loopback(self.host):
            if not _names_loopback(headers.get("host", "")):
                return error_response(403, "The Host header names another machine. Call 127.0.0.1 or localhost.")
            if "origin" in headers and not _names_loopback(headers["origin"].partition("://")[2]):
                return error_response(403, "The Origin header names another site, whose pages may not call here.")
        if self.token and not (_bears(headers, self.token) or _bears(headers, self.edit_token)):
            needed = f"{TOKEN_VARIABLE}, or its {EDIT_TOKEN_VARIABLE} to edit,"
            return error_response(401, f"Send the server's {needed} as 'Authorization: Bearer TOKEN'.")
        return None

    def check_editor(self, headers: Headers) -> None:
        if not self.edit_token:
            raise Refusal(403, f"Editing is off. Start the server with a secret in {EDIT_TOKEN_VARIABLE}.")
        if not _bears(headers, self.edit_token):
            status = 403 if _bears(headers, self.token) else 401
            raise Refusal(status, f"To edit, send the server's {EDIT_TOKEN_VARIABLE} as 'Authorization: Bearer TOKEN'.")


@dataclass(frozen=True)
class Guard:
    """Middleware that turns strangers away, and answers 500 to a fault."""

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
            log_fault("A request", error)
            await error_response(500, "The server failed. Its log says where.")(scope, receive, send)


def log_fault(what: str, error: Exception) -> None:
    """Log where an error was raised, but not its message, which may quote the request."""
    log.error(
        "%s failed with %s, at:\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return bool(token) and hmac.compare_digest(given.strip().encode(), token.encode()) and scheme.lower() == "bearer"


def _names_loopback(host_and_port: str) -> bool:
    parts = _HOST.fullmatch(host_and_port)
    return parts is not None and _is_loopback(parts["ipv6"] or parts["name"])


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False

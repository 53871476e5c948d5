"""A chat request is passed on to the dataset's `server.url`, and the answer is passed back as it arrives."""

import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Self

import anyio
import httpx2
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from epr_assets.errors import EprError
from epr_assets.lm.served.checks import checked_url, read_key
from epr_assets.server.bodies import error_response
from epr_assets.settings import ServerSettings

_PASSED_BACK = ("content-type", "cache-control", "retry-after", "x-request-id", "x-ratelimit-", "x-should-retry")
"""A header of the answer is passed back if its name starts with one of these."""

_REPORTS_AN_ERROR = re.compile(rb'"error"(?!: ?null)|^error:', re.MULTILINE)


@dataclass(frozen=True)
class Upstream:
    url: str
    timeout: float
    key_variable: str
    key: str = field(repr=False)
    takes_tools: bool = True

    @classmethod
    def from_settings(cls, settings: ServerSettings) -> Self | None:
        if not settings.url:
            return None
        url, variable = checked_url(settings.url), settings.key_variable
        return cls(url, settings.timeout, variable, read_key(variable), "tools" not in settings.omit_fields)

    def without_key(self, words: bytes) -> bytes:
        if not self.key:
            return words
        in_json = json.dumps(self.key)[1:-1]
        for spelling in (in_json.replace("/", "\\/"), in_json, self.key):
            words = words.replace(spelling.encode(), b"[key]")
        return words

    def explain(self, error: httpx2.HTTPError) -> Response:
        if isinstance(error, httpx2.TimeoutException):
            return error_response(504, f"The server at server.url was silent for {self.timeout:g} s (server.timeout).")
        return error_response(502, f"The connection to server.url failed ({type(error).__name__}). Is it running?")


def open_client() -> httpx2.AsyncClient:
    # Many servers close an idle connection after 5 s, and a request that is sent at that moment is lost.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)
    return httpx2.AsyncClient(limits=limits, follow_redirects=False)


class Relay(Response):
    """This response makes the upstream call while it is sent, and ends that call as soon as the caller leaves.

    Of the caller's request only the body goes upstream: no header, and so no token, and no part of its address.
    """

    def __init__(self, client: httpx2.AsyncClient, upstream: Upstream, request: dict[str, Any]) -> None:
        super().__init__()
        self._client, self._upstream = client, upstream
        try:
            self._request = json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise EprError("The body holds a number that is too large. Give a finite one.") from None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def relay() -> None:
            if whole := await self._call(send):
                await whole(scope, receive, send)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

    async def _call(self, send: Send) -> Response | None:
        """Send an answer that is a stream of events. Any other is returned whole, so that a break in it is a 502."""
        upstream = self._upstream
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {upstream.key}"} if upstream.key else {}
        url = f"{upstream.url}/chat/completions"
        try:
            async with self._client.stream(
                "POST", url, content=self._request, headers=headers, timeout=upstream.timeout
            ) as answer:
                if not (answer.is_success and answer.headers.get("content-type", "").startswith("text/event-stream")):
                    return self._whole(answer, await answer.aread())
                await send({"type": "http.response.start", "status": 200, "headers": self._passed_headers(answer)})
                async for lines in self._events(answer):
                    await send(_part(lines, more=True))
        except httpx2.HTTPError as error:
            return upstream.explain(error)
        await send(_part(b"", more=False))
        return None

    def _whole(self, answer: httpx2.Response, body: bytes) -> Response:
        status = answer.status_code
        if 300 <= status < 400:
            return error_response(502, f"server.url redirects (HTTP {status}). Set it to the server's final address.")
        if status in (401, 403):
            # Servers quote parts of a wrong key, which no search for the whole key would find.
            variable = self._upstream.key_variable
            return error_response(status, f"server.url denied access. Check the key in {variable} of `epr serve`.")
        response = Response(self._cleaned(body) if answer.is_success else self._upstream.without_key(body), status)
        response.raw_headers += self._passed_headers(answer)
        return response

    async def _events(self, answer: httpx2.Response) -> AsyncIterator[bytes]:
        """Give whole lines, so that a key is never cut in two. A stream that breaks ends with an error event."""
        rest = b""
        try:
            async for chunk in answer.aiter_bytes():
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                yield b"".join(map(self._cleaned, (lines + newline).splitlines(keepends=True)))
            yield self._cleaned(rest)
        except httpx2.HTTPError as error:
            yield b"\ndata: " + bytes(self._upstream.explain(error).body) + b"\n\n"

    def _cleaned(self, words: bytes) -> bytes:
        """An answer that is no error stays as it is: a local server's key may be an ordinary word, such as `none`."""
        return self._upstream.without_key(words) if _REPORTS_AN_ERROR.search(words) else words

    def _passed_headers(self, answer: httpx2.Response) -> list[tuple[bytes, bytes]]:
        passed = [(name.lower(), value) for name, value in answer.headers.raw]
        return [(name, self._upstream.without_key(value)) for name, value in passed if _is_passed_back(name)]


def _is_passed_back(header: bytes) -> bool:
    return header.decode("latin-1").startswith(_PASSED_BACK)


def _part(body: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": more}

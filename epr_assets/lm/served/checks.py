"""Checks of a served LM's address, key and request fields, made before any of them is used."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from epr_assets.errors import EprError


def checked_url(url: str) -> str:
    """Return the URL without a final slash, or refuse it. No message repeats it, since it may hold a key."""
    try:
        parts = urlsplit(url)
        valid = url.isprintable() and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise EprError("A served LM needs its server's address. Set server.url, such as 'http://127.0.0.1:8000/v1'.")
    if "@" in url or "?" in url:
        raise EprError(
            "server.url is shown and stored, so it may hold no login or query. "
            "Put the key in the environment variable that server.key_variable names."
        )
    return url.rstrip("/")


def read_key(variable: str) -> str:
    if not variable.isidentifier():
        raise EprError("server.key_variable must be the name of an environment variable, not the key itself.")
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise EprError(f"The key in {variable} holds a space, a line break or a non-ASCII character. Set it again.")
    return key


_OURS = ("model", "messages", "prompt", "stream", "echo")
_SECRET_NAME = re.compile(
    r"(?i)(api|access|auth|secret|session|subscription)[_-]?(key|token)$|^(key|token)$|(secret|password|authorization)$"
)
_SECRET_VALUE = re.compile(r"(?i)\b(sk-[\w-]{16}|bearer \S{16})")
_SHORTEST_KEY = 8
"""Local servers are given shorter stand-ins, such as `none`, which an honest value may equal."""


def check_fields(added: Mapping[str, object], omitted: Iterable[str], key_variable: str) -> None:
    """No message repeats a value, since it may be a key."""
    key = os.environ.get(key_variable, "").strip()
    for name, text in _texts(added):
        if _SECRET_NAME.search(name) or _SECRET_VALUE.search(text) or (len(key) >= _SHORTEST_KEY and key in text):
            raise EprError(
                "server.fields is shown and stored, so it may hold no key or password. "
                "Put the key in the environment variable that server.key_variable names."
            )
    if ours := [name for name in (*added, *omitted) if name in _OURS]:
        raise EprError(f"server.fields and server.omit_fields cannot change {ours[0]!r}, on which every run relies.")
    if null := [name for name, value in added.items() if value is None]:
        raise EprError(f"server.fields.{null[0]} has no value. To leave a field out, name it in server.omit_fields.")


def _texts(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Give each text at any depth, with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _texts(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)

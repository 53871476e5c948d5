"""Refuses a `server.fields` or `server.omit_fields` that holds a secret, or changes a field that runs rely on."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from epr_assets.errors import EprError

_OURS = ("model", "messages", "prompt", "stream", "echo")
_SECRET_NAME = re.compile(
    r"(?i)(api|access|auth|secret|session|subscription)[_-]?(key|token)$|^(key|token)$|(secret|password|authorization)$"
)
_SECRET_VALUE = re.compile(r"(?i)\b(sk-[\w-]{16}|bearer \S{16})")
_SHORTEST_KEY = 8
"""Local servers are given shorter stand-ins, such as `none`, which an honest value may equal."""


def check_fields(added: Mapping[str, object], omitted: Iterable[str], key_variable: str) -> None:
    """Raise for the first fault. No message repeats a value, since it may be a key."""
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
    """Yield each text at any depth, with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _texts(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)

"""The address and the key of a served LM are checked here, before they are used."""

import os
import re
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

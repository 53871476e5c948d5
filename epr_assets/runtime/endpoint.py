"""A served LM's address and API key. The pipeline's client and the proxy both get them here."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from epr_assets.errors import EprError

OPENAI_KEY = "OPENAI_API_KEY"

# OpenAI's regional hosts, such as eu.api.openai.com, are its own too.
_OPENAI_URL = re.compile(r"https://([a-z0-9-]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    """The base URL of an OpenAI-compatible server, and the key that may be sent to it, which can be empty."""

    url: str
    key_variable: str | None
    key: str = field(repr=False)

    @property
    def key_remedy(self) -> str:
        """What to tell the user when the server denies access."""
        if not self.key_variable:
            return (
                f"No key was sent, since {OPENAI_KEY} goes only to OpenAI. "
                "Set server.key_variable to the name of the environment variable that holds this server's key."
            )
        verb = "Check the key in" if self.key else "Put its key in"
        return f"{verb} the environment variable {self.key_variable}, or name another in server.key_variable."


def endpoint(url: str, key_variable: str | None) -> Endpoint:
    """Check the URL and read its key. With no variable named, OpenAI's host gets OpenAI's key and any other none."""
    url = checked_url(url)
    variable = key_variable or (OPENAI_KEY if _OPENAI_URL.match(url) else None)
    return Endpoint(url, variable, read_key(variable) if variable else "")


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
    """Return the secret in an environment variable, or an empty string. It must be fit for an HTTP header."""
    if not variable.isidentifier():
        raise EprError("server.key_variable must be the name of an environment variable, not the key itself.")
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise EprError(f"The key in {variable} holds a space, a line break or a non-ASCII character. Set it again.")
    return key

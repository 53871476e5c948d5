"""The address of a served LM is checked here, before it is used or stored."""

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

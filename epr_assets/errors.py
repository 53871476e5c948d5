"""These errors are shown to a person without a traceback."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OUT_OF_RIGHTS = (errno.EACCES, errno.EROFS)


class EprError(Exception):
    """The user can mend this problem. The message names the cause and the remedy."""


class TransientError(EprError):
    """This failure may pass by itself, as a server's outage does, so the same work is worth trying again later."""


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> EprError:
    """Make the error for a mistyped name, which suggests the nearest known one."""
    known = list(known)
    near = difflib.get_close_matches(name.lower(), known, n=1) or [key for key in known if key.endswith(f".{name}")]
    remedy = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."
    return EprError(f"Unknown {kind} {name!r}. {remedy} {otherwise}".rstrip())


@contextmanager
def explaining_storage_faults(what: str) -> Iterator[None]:
    """Each library wraps a failed write in an error of its own, but all of them quote the system's words."""
    try:
        yield
    except EprError:
        raise
    except Exception as error:
        causes = [*map(os.strerror, _OUT_OF_ROOM), "database or disk is full", "disk I/O error"]
        if cause := next((cause for cause in causes if cause in str(error)), None):
            raise EprError(
                f"Cannot write {what}: {cause}. Free some disk space (see `epr clean`) and run again; "
                "finished work is kept."
            ) from error
        if isinstance(error, OSError) and error.errno in _OUT_OF_RIGHTS:
            raise EprError(f"Cannot write {what}: {error}. Set EPR_HOME to a folder you may write to.") from error
        raise

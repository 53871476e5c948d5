"""The error that is shown to a person without a traceback."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OUT_OF_RIGHTS = (errno.EACCES, errno.EROFS)


class EprError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""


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

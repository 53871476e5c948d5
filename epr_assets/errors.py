"""The error that is shown to a person without a traceback."""


class EprError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""

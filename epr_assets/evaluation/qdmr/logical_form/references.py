"""LF-EM takes all that follows a `#`, up to a space or another `#`, as a reference, which must be a number."""

import re

REFERENCE = re.compile(r"#(?! |$)[^ #]*")


def references(text: str) -> list[str]:
    """Return the references as they are written, repeats included."""
    return REFERENCE.findall(text)


def text_after(step: str, reference: str) -> str:
    """Return what follows a reference, up to its next occurrence. As in the official scorer, `#1` occurs in `#12`."""
    return step.split(reference)[1]

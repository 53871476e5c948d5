"""References as LF-EM reads them: all that follows a `#`, up to a space or another `#`, must be a number."""

import re

REFERENCE = re.compile(r"#(?! |$)[^ #]*")


def references(text: str) -> list[str]:
    """The references as they are written, repeats included."""
    return REFERENCE.findall(text)


def text_after(step: str, reference: str) -> str:
    """What follows a reference, up to its next occurrence. As in the official scorer, `#1` also occurs in `#12`."""
    return step.split(reference)[1]

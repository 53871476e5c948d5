"""This module cuts a step into tokens much as spaCy's English tokenizer does."""

import re

_CLITIC = r"['\u2019](?:s|re|ve|ll|d|m)\b"
_INNER_MARK = rf"(?<=\d)[,:/](?=\d) | (?<=\d)-(?=[a-z]) | (?<=[a-z])-(?=\d) | [.&] | (?!{_CLITIC})['\u2019]"
_TOKEN = re.compile(
    rf"""
    @@\d+@@                                                  # a reference
    | (?:[a-z]\.){{2,}} | (?:mrs?|dr|jr|inc|co|vs|mt|[a-z])\.(?!\w)  # an abbreviation
    | \d\d?(?=[ap]m\b)                                       # the hour in 3pm
    | \w+?(?=n't\b) | n't\b | {_CLITIC}                      # half of a contraction
    | \w+ (?:(?:{_INNER_MARK})\w+)*                          # a word or a number
    | \S
    """,
    re.VERBOSE,
)


def tokenize(step: str) -> list[str]:
    """Return the step's tokens in lower case, with each reference `#k` written `@@k@@`."""
    return _TOKEN.findall(re.sub(r"#(\d+)", r"@@\1@@", step.lower()))

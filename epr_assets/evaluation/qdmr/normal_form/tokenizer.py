"""Cuts a step into tokens much as spaCy's English tokenizer does."""

import re

_TOKEN = re.compile(
    r"""
    @@\d+@@                                   # a reference
    | (?:[a-z]\.){2,} | (?:mrs?|dr|st|jr|inc|co|vs|mt|[a-z])\.(?!\w)   # an abbreviation
    | \w+?(?=n't\b) | n't\b | (?<!\w['’])['’](?:s|re|ve|ll|d|m)\b      # the two halves of a contraction
    | \w+ (?:
        (?: (?<=\d)[,:/](?=\d) | (?<=\d)-(?=[a-z]) | (?<=[a-z])-(?=\d) | [.&] | ['’](?!(?:s|re|ve|ll|d|m)\b) ) \w+
      )*                                      # a word or number, with the marks that do not split it
    | \S
    """,
    re.VERBOSE,
)


def tokenize(step: str) -> list[str]:
    """Lower-cased tokens, with each reference `#k` written `@@k@@`."""
    return _TOKEN.findall(re.sub(r"#(\d+)", r"@@\1@@", step.lower()))

"""Answers without an LM: a query's hits vote for an output, and a certificate says when the vote can be trusted."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.example import Example
from epr_assets.runtime.words import normalised, split_words

VOTERS = 10
"""How many of the top hits vote."""

DEPTH = 256
"""How many hits a vote is given, so that it can find the best one with another output."""

_SHARPNESS = 20
"""A hit weighs its share of the best score to this power, so one that scores 3.5% less has half the weight."""

_COPIED_SHARE = 0.75
"""A word of an output counts as copied from the input if more than this share of its voters have it in theirs."""

_STAND_IN = re.compile(r"user\d+@example\.com|\b1900\b|5\W*5\W*5\W*0\W*\d|4(?:\W?0){9}")
"""What `masking` writes for an e-mail address, a birth year, a phone number and a card number."""


@dataclass(frozen=True)
class Vote:
    output: str
    confidence: float
    """The mean of two scores: the voters' mean, times the winner's share of their weight, and the winner's lead over
    the best hit with another output. It is low if the hits disagree, are all far off, or have a close rival."""
    score: float
    """That of the winner's best hit."""
    eligible: bool
    """Whether the output may be sent without the LM, given enough confidence."""


@dataclass(frozen=True)
class Certificate:
    """With 95% confidence, under `max_error` of the votes that it accepts are wrong."""

    max_error: float
    threshold: float | None = None
    """The lowest confidence. None if the held-out rows certified nothing, so that every input goes to the LM."""
    min_score: float = 0.0
    """Among a few labels, an input unlike any in the pool can give one a clear lead. Only its low score shows it."""

    def accepts(self, vote: Vote | None) -> bool:
        if vote is None or self.threshold is None:
            return False
        return vote.eligible and vote.score >= self.min_score and vote.confidence >= self.threshold


def count_votes(query: Example, hits: Sequence[Example]) -> Vote | None:
    """Return the output with the most weight among the hits, which come best first. None if no hit matches at all.

    Hits that have the query's own input and context, such as a correction, decide alone. Otherwise a winner is
    eligible only if the top hit and a second input vote for it, and it holds nothing of their inputs.
    """
    top = [hit for hit in hits[:VOTERS] if hit.score > 0]
    same = [hit for hit in top if hit.question_keys[0][:2] == query.question_keys[0][:2]]
    if not (voters := [hit for hit in same if hit.scope == query.scope] or same or top):
        return None
    weights, weighted_scores = defaultdict[str, float](float), defaultdict[str, float](float)
    for hit in voters:
        weight = (hit.score / voters[0].score) ** _SHARPNESS
        weights[hit.output] += weight
        weighted_scores[hit.output] += weight * hit.score
    output = max(weights, key=weights.__getitem__)
    backers = [hit for hit in voters if hit.output == output]
    supported = backers[0] is voters[0] and len({hit.input for hit in backers}) > 1
    eligible = len(weights) == 1 if same else supported and not _holds_foreign_words(query, backers)
    rival = 0.0 if same else next((hit for hit in hits if hit.output != output), hits[-1]).score
    confidence = (weighted_scores[output] / sum(weights.values()) + backers[0].score - rival) / 2
    return Vote(output, max(confidence, 0.0), backers[0].score, eligible and not _STAND_IN.search(output))


def certified_answer(
    query: Example,
    hits: Sequence[Example],
    certificate: Certificate | None,
    offered: Collection[str] | None = None,
    correction: Example | None = None,
) -> str | None:
    """Return the output to send without the LM, or None if the LM must answer.

    `offered` names the tools that the request allows, and None stands for a dataset without tools. `correction` is
    the user's own answer to this very query, which needs no vote.
    """
    if certificate is None or certificate.threshold is None:
        return None
    if correction is not None and _STAND_IN.search(correction.output):
        return None
    if correction is not None:
        output = correction.output
    elif (vote := count_votes(query, hits)) and certificate.accepts(vote):
        output = vote.output
    else:
        return None
    return output if offered is None or all(call["name"] in offered for call in read_calls(output)) else None


def _holds_foreign_words(query: Example, backers: Sequence[Example]) -> bool:
    """Tell whether the backers' output has a word that the query lacks, in an argument or copied from their inputs.

    Every argument counts, as it may be a rewording: "half past six" in one user's input, and "18:30" in the call.
    """
    output = backers[0].output
    if calls := read_calls(output):
        taken = _words(" ".join(_values([call["arguments"] for call in calls])))
    else:
        wanted = _words(output)
        holders = Counter(word for hit in backers for word in wanted & _said(hit))
        # A word with a digit, such as an order's number, is one user's own even if few of the voters said it.
        taken = {word for word, count in holders.items() if count > _COPIED_SHARE * len(backers) or not word.isalpha()}
    return not taken <= _said(query)


def _values(value: object) -> list[str]:
    """Return the leaves of a JSON value as text, without the keys."""
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _values(item)]
    return [] if value is None else [str(value)]


def _said(example: Example) -> set[str]:
    return _words(f"{example.context}\n{example.input}")


def _words(text: str) -> set[str]:
    return {word for word in split_words(normalised(text).lower()) if word[0].isalnum()}

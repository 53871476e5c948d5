"""Draft tokens for speculative decoding are looked up in the prompt. They change only how fast an answer comes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

LONGEST_MATCH = 8
LONGEST_DRAFT = 16
RECENCY = 4.0
"""A vote from the end of the text counts this many times as much as one from its start."""
INPUT_TOKENS = 24
"""The test input is taken to be this many tokens at the end of the prompt."""

Evidence = tuple[int, int, int, bool]


class DraftToken(NamedTuple):
    token: int
    evidence: Evidence


class Drafter:
    """The drafter continues a text as its earlier passages went on, and learns how often such drafts are accepted."""

    def __init__(self) -> None:
        self._tried: Counter[Evidence] = Counter()
        self._right: Counter[Evidence] = Counter()

    def draft(self, prompt: list[int], answer: list[int], min_chance: float, limit: int) -> list[DraftToken]:
        """Add draft tokens for as long as the chance that all of them are accepted stays above `min_chance`."""
        text = prompt + answer
        draft: list[DraftToken] = []
        chance = 1.0
        while len(draft) < min(limit, LONGEST_DRAFT) and (drafted := _next(text, len(prompt))):
            chance *= self._chance(drafted.evidence)
            if chance < min_chance:
                break
            draft.append(drafted)
            text.append(drafted.token)
        return draft

    def learn(self, draft: Sequence[DraftToken], accepted: int) -> None:
        self._tried.update(drafted.evidence for drafted in draft[: accepted + 1])
        self._right.update(drafted.evidence for drafted in draft[:accepted])

    def _chance(self, evidence: Evidence) -> float:
        return (self._right[evidence] + 3) / (self._tried[evidence] + 4)


def _next(text: list[int], prompt_length: int) -> DraftToken | None:
    """Each earlier occurrence of the last token votes for what followed it, by the length of its match."""
    last = len(text) - 1
    votes: dict[int, float] = defaultdict(float)
    longest: dict[int, int] = defaultdict(int)
    voters: Counter[int] = Counter()
    for place in (place for place in range(last) if text[place] == text[last]):
        length = 1
        while length < min(LONGEST_MATCH, place + 1) and text[place - length] == text[last - length]:
            length += 1
        token = text[place + 1]
        votes[token] += 2**length * RECENCY ** (place / last)
        longest[token] = max(longest[token], length)
        voters[token] += 1
    if not votes:
        return None
    token = max(votes, key=votes.__getitem__)
    share = int(4 * votes[token] / sum(votes.values()))
    in_input = token in text[max(prompt_length - INPUT_TOKENS, 0) : prompt_length]
    return DraftToken(token, (longest[token].bit_length(), share, min(voters[token], 3), in_input))

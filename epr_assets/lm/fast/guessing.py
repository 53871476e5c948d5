"""Guesses at an answer's next tokens, copied from its prompt. They change only how fast the answer comes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

LONGEST_MATCH = 8
LONGEST_GUESS = 16
RECENCY = 4.0
"""A vote from the end of the text counts this many times as much as one from its start."""
INPUT_TOKENS = 24
"""The test input is taken to be this many tokens at the end of the prompt."""

Evidence = tuple[int, int, int, bool]


class Guess(NamedTuple):
    token: int
    evidence: Evidence


class Guesser:
    """Continues a text as its earlier passages went on, and learns how often each kind of evidence proves right."""

    def __init__(self) -> None:
        self._tried: Counter[Evidence] = Counter()
        self._right: Counter[Evidence] = Counter()

    def guess(self, prompt: list[int], answer: list[int], worthwhile: float, limit: int) -> list[Guess]:
        """Guess on for as long as the chance that all of it is right stays above `worthwhile`."""
        text = prompt + answer
        guesses: list[Guess] = []
        chance = 1.0
        while len(guesses) < min(limit, LONGEST_GUESS) and (guess := _next(text, len(prompt))):
            chance *= self._chance(guess.evidence)
            if chance < worthwhile:
                break
            guesses.append(guess)
            text.append(guess.token)
        return guesses

    def learn(self, guesses: Sequence[Guess], accepted: int) -> None:
        self._tried.update(guess.evidence for guess in guesses[: accepted + 1])
        self._right.update(guess.evidence for guess in guesses[:accepted])

    def _chance(self, evidence: Evidence) -> float:
        return (self._right[evidence] + 3) / (self._tried[evidence] + 4)


def _next(text: list[int], prompt_length: int) -> Guess | None:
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
    return Guess(token, (longest[token].bit_length(), share, min(voters[token], 3), in_input))

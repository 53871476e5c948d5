"""Computes a target's score from the log-probabilities of a prompt that the server echoed.

The reply's text offsets are not used. Servers disagree on whether they count a start token, and they drift wherever
a character is split over tokens. The tokens' spellings are matched against the text instead, from its end.
"""

import math
import re
from collections.abc import Callable

from epr_assets.errors import EprError
from epr_assets.lm.served.replies import Reply

LOCAL_SCORER = (
    "Set lm.scoring to a local model, such as 'HuggingFaceTB/SmolLM2-135M', and the served LM can still answer. "
    'Or set labels.feedback = "answer", which learns from its answers alone.'
)

# Each view keeps the characters that some kind of server spells faithfully. Part of a character may come back as
# nothing or as U+FFFD, and a SentencePiece token that is decoded alone loses its leading space.
_VIEWS: tuple[Callable[[str], str], ...] = (
    lambda text: re.sub(r"[^\x00-\x7f]", "", text),
    lambda text: re.sub(r"[^\x00-\x7f]| ", "", text),
    lambda text: text,
)


def target_score(reply: Reply, context: str, target: str) -> float:
    """Return the sum of the log-probabilities of the tokens that hold any part of the target."""
    tokens, values = reply.tokens or [], reply.token_logprobs or []
    end = len(tokens) - (1 if reply.completion_tokens is None else reply.completion_tokens)
    if end <= 0 or len(values) != len(tokens):
        raise EprError(f"The server gives no log-probabilities of the prompt, so it cannot score.\n{LOCAL_SCORER}")
    start = _target_start([_spelling(token) for token in tokens[:end]], context, target)
    known = [value for value in values[start:end] if value is not None and math.isfinite(value)]
    if len(known) < end - start:
        raise EprError(f"The server left out log-probabilities of the target {target[:60]!r}.\n{LOCAL_SCORER}")
    return math.fsum(known)


def check_not_shifted(reply: Reply) -> None:
    """Catch a server that scores each token as if it came one place later.

    llama-cpp-python does so for models with no start token. It shows in a greedy continuation: the likeliest token
    at each place should be the token there, not the next one.
    """
    tokens = reply.tokens or []
    best = [max(top, key=lambda token: top[token] or 0) if top else None for top in reply.top_logprobs or []]
    in_place, shifted = (sum(a == b for a, b in zip(best, tokens[shift:], strict=False)) for shift in (0, 1))
    if shifted > in_place:
        raise EprError(f"The server's log-probabilities are off by one token, so it cannot score.\n{LOCAL_SCORER}")


def _spelling(token: str) -> str:
    """OpenAI spells a token that holds part of a character as `bytes:\\xe2\\x82`."""
    return re.sub(r"\\x[0-9a-f]{2}", "\ufffd", token.removeprefix("bytes:")) if token.startswith("bytes:") else token


def _target_start(tokens: list[str], context: str, target: str) -> int:
    if not target:
        return len(tokens)
    for view in _VIEWS:
        sees_join = view(context[-1:] + target[0])
        if sees_join and view("".join(tokens)).endswith(view(context[-16:] + target)):
            return _walk_back(tokens, target, view)
    raise EprError(f"Cannot tell which of the server's tokens make up the target {target[:60]!r}.\n{LOCAL_SCORER}")


def _walk_back(tokens: list[str], target: str, view: Callable[[str], str]) -> int:
    start, missing = len(tokens), len(view(target))
    while missing > 0:
        start -= 1
        missing -= len(view(tokens[start]))
    if missing == 0 and not view(target[0]):
        # The target opens with characters that the view hides. They reach back to the context's last, which it shows.
        while start and not view(tokens[start - 1][-1:]):
            start -= 1
            if view(tokens[start]):
                break
    if not target[0].isascii() and target[0] in tokens[start]:
        # Some servers spell a split character on its last token, and leave the earlier ones empty.
        while start and not tokens[start - 1]:
            start -= 1
    return start

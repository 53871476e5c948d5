"""Batched greedy decoding, with speculative draft tokens that are looked up in the prompt.

Drafts change how fast an answer comes, and never what it is.
"""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from epr_assets.lm.codec import Codec
from epr_assets.lm.local.network import Network, common_length
from epr_assets.lm.local.rows import Row, RowAttention
from epr_assets.lm.local.slots import run_in_slots, slot_count

logger = logging.getLogger(__name__)

PASS_TOKENS = {"cpu": 768, "cuda": 8192}
PASS_COST = {"cpu": 15, "cuda": 400}
ROW_COST = {"cpu": 0.7, "cuda": 40}
"""The fixed costs of a pass and of each row in it, measured in tokens."""
MOST_ROWS = 64
SHARED_SHARE = 0.1
"""A start that all prompts have is read only once if it is at least this share of their tokens."""
CPU_CACHE_BYTES = 768 * 2**20
LONGEST_MATCH = 8
LONGEST_DRAFT = 16
RECENCY = 4.0
"""A vote from the end of the text counts this many times as much as one from its start."""
INPUT_TOKENS = 24
"""The test input is taken to be this many tokens at the end of the prompt."""

Evidence = tuple[int, int, int, bool]
"""What is known of a draft token: its longest match, its share of the votes, its voters, and if the input has it."""


class Decoder:
    """Continuous batching: finished rows leave and new prompts join at every pass, so the products stay large."""

    def __init__(self, network: Network, codec: Codec) -> None:
        self._network = network
        self._codec = codec
        self._drafter = Drafter()
        self._most_rows = MOST_ROWS

    def __call__(self, prompts: Sequence[str], max_new_tokens: int, stop: str) -> Iterator[tuple[int, str]]:
        slots = slot_count(self._network.device, most=len(prompts))
        most_rows, capacity = math.ceil(len(prompts) / slots), self._cache_tokens() // slots
        shared = self._read_shared_start(prompts)
        unseen = (self._row(index, prompt, max_new_tokens, shared) for index, prompt in enumerate(prompts))
        waiting = deque(islice(unseen, MOST_ROWS))
        going_on: list[Row] = []

        def take() -> list[Row]:
            rows = going_on.copy()
            going_on.clear()
            while waiting and len(rows) < min(most_rows, self._most_rows) and self._fits(rows, waiting[0], capacity):
                rows.append(waiting.popleft())
                waiting.extend(islice(unseen, 1))
            return rows

        for rows, texts in run_in_slots(take, lambda rows: self._advance(rows, stop, busy=bool(waiting)), slots):
            if texts is None:
                self._most_rows = min(self._most_rows, len(rows) // 2)
                logger.warning("Out of memory: answering goes on with %d prompts a pass.", self._most_rows)
                going_on += rows[: self._most_rows]
                for row in rows[self._most_rows :]:
                    row.forget()
                    waiting.appendleft(row)
            else:
                going_on += (row for row, text in zip(rows, texts, strict=True) if text is None)
                yield from ((row.index, text) for row, text in zip(rows, texts, strict=True) if text is not None)

    def _read_shared_start(self, prompts: Sequence[str]) -> Tensor | None:
        """Return the key-value cache of what all prompts begin with, such as an instruction and the tools."""
        if len(prompts) < 2:
            return None
        start, total = self._codec.prompt(prompts[0]), 0
        for ids in map(self._codec.prompt, prompts):
            # A row reads at least its last token itself, since that one predicts the answer's first.
            start, total = start[: common_length(start, ids[:-1])], total + len(ids)
        if len(start) * len(prompts) < SHARED_SHARE * total:
            return None
        shared = Row(-1, start, room=1)
        list(run_in_slots([[], [shared]].pop, lambda rows: self._advance(rows, "", busy=True), slots=1))
        return None if shared.cache is None else shared.cache[:, :, :, : len(start)]

    def _row(self, index: int, prompt: str, max_new_tokens: int, shared: Tensor | None) -> Row:
        ids = self._codec.prompt(prompt)
        return Row(index, ids, room=max(min(max_new_tokens, self._codec.context - len(ids)), 0), shared=shared)

    def _cache_tokens(self) -> int:
        network = self._network
        budget = torch.cuda.mem_get_info(network.device)[0] // 2 if network.device_kind == "cuda" else CPU_CACHE_BYTES
        return budget // (len(network.layers) * 2 * network.key_heads * network.head_size * network.dtype.itemsize)

    def _fits(self, rows: Sequence[Row], joining: Row, capacity: int) -> bool:
        return not rows or (
            sum(len(row.unread()) for row in rows) < PASS_TOKENS[self._network.device_kind]
            and sum(row.capacity for row in rows) + joining.capacity <= capacity
        )

    def _advance(self, rows: Sequence[Row], stop: str, busy: bool) -> list[str | None]:
        """Lengthen each answer by its accepted draft tokens and one more. Return its text if it has ended, or None."""
        network = self._network
        # An accepted draft token saves its row a pass, and a rejected one wastes a token.
        saving = ROW_COST[network.device_kind] + (0 if busy else PASS_COST[network.device_kind] / len(rows))
        drafts = [
            self._drafter.draft(row.prompt, row.answer, 1 / (1 + saving), limit=row.room - len(row.answer) - 1)
            for row in rows
        ]
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        counts = []
        for row, draft in zip(rows, drafts, strict=True):
            reading = row.unread() + [drafted.token for drafted in draft]
            tokens += reading
            positions += range(row.read, row.read + len(reading))
            wanted += range(len(tokens) - len(draft) - 1, len(tokens))
            counts.append(len(reading))
        attention = RowAttention(rows, counts, network)
        hidden = network.forward(network.tensor(tokens), network.tensor(positions), attention, network.tensor(wanted))
        greedy = iter(network.lm_head.argmax(hidden).tolist())
        for row, draft in zip(rows, drafts, strict=True):
            chosen = list(islice(greedy, len(draft) + 1))
            accepted = common_length([drafted.token for drafted in draft], chosen)
            self._drafter.learn(draft, accepted)
            row.answer += chosen[: accepted + 1]
            row.read = len(row.prompt) + len(row.answer) - 1
        return [self._codec.finished(row.answer, row.room, stop) for row in rows]


class DraftToken(NamedTuple):
    token: int
    evidence: Evidence


class Drafter:
    """Continues a text as its earlier passages went on, and learns how often each kind of draft is accepted."""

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
    """Draft one token: each earlier occurrence of the last one votes for its successor, by the length of its match."""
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

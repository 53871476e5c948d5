"""Turns pairs and prompts into a local LM's tokens, and the tokens that it writes into text."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from tokenizers import Tokenizer

from epr_assets.errors import EprError
from epr_assets.lm.answers import calls_in, is_complete, read_answer, without_reasoning
from epr_assets.runtime.packing import Tokens
from epr_assets.runtime.template import Pair


class TokenizedPair(NamedTuple):
    """A pair's tokens, of which those from `target_start` on are scored."""

    ids: list[int]
    target_start: int


class Codec:
    """A tokenizer for text prompts. `blank` is the token that stands for an empty text, and `ends` end an answer."""

    def __init__(self, tokens: Tokens, context: int, blank: int, ends: Collection[int]) -> None:
        self.context = context
        self._tokenizer = tokens.tokenizer
        self._blank = blank
        self._ends = frozenset(ends)
        sample = self._tokenizer.encode("a")
        self._start = sample.ids[: len(list(takewhile(bool, sample.special_tokens_mask)))]
        # SentencePiece drops the space at the start of a text, so an answer is decoded behind another token.
        self._anchor = self._tokenizer.encode("a", add_special_tokens=False).ids
        self._anchor_length = len(self._tokenizer.decode(self._anchor))

    def pairs(self, pairs: Sequence[Pair]) -> list[TokenizedPair]:
        """Tokenize each pair as one string. A token that straddles query and target belongs to the target."""
        texts = ["".join(pair) for pair in pairs]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        joined = []
        for text, (_, _, target), encoding in zip(texts, pairs, encodings, strict=True):
            cut = len(text) - len(target)
            before = next((i for i, (_, end) in enumerate(encoding.offsets) if end > cut), len(encoding))
            start = self._start or ([] if before else [self._blank])
            joined.append(TokenizedPair(self._fitting(start + encoding.ids, text), len(start) + before))
        return joined

    def prompt(self, text: str) -> list[int]:
        ids = self._start + self._tokenizer.encode(text, add_special_tokens=False).ids
        return self._fitting(ids or [self._blank], text)

    def finished(self, answer: list[int], room: int, stop: str) -> str | None:
        """Return the answer's text once it has an end token, the stop string or `room` tokens, and None before."""
        text, ended = self._decode(answer, room)
        if stop and stop in text:
            return text[: text.index(stop)]
        return text if ended else None

    def _decode(self, answer: list[int], room: int) -> tuple[str, bool]:
        kept = list(takewhile(lambda token: token not in self._ends, answer[:room]))
        text: str = self._tokenizer.decode(self._anchor + kept, skip_special_tokens=False)[self._anchor_length :]
        return text, len(kept) < len(answer) or len(kept) >= room

    def _fitting(self, ids: list[int], text: str) -> list[int]:
        if len(ids) > self.context:
            raise EprError(
                f"An input of {len(ids):,} tokens is too long for the LM, whose context holds {self.context:,}. "
                f"It ends with {text[-60:]!r}. Shorten or remove the longest examples, put fewer in a prompt, "
                "or use an LM with a longer context."
            )
        return ids


class ChatCodec(Codec):
    """A codec for prompts that a chat template has rendered, special tokens and all, and for the replies to them.

    With `native_calls`, the template has shown the tools in the model's own format, in which calls come back.
    """

    def __init__(self, base: Codec, native_calls: bool) -> None:
        vars(self).update(vars(base))
        self._native_calls = native_calls
        self._with_special_tokens = Tokenizer.from_str(self._tokenizer.to_str())

    def prompt(self, text: str) -> list[int]:
        return self._fitting(self._with_special_tokens.encode(text, add_special_tokens=False).ids, text)

    def finished(self, answer: list[int], room: int, stop: str) -> str | None:
        text, ended = self._decode(answer, room)
        if self._native_calls:
            return (calls_in(without_reasoning(text)) or read_answer(text, stop)) if ended else None
        return read_answer(text, stop) if ended or is_complete(text, stop) else None

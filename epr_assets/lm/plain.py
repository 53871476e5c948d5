"""Scoring and decoding one text at a time, through nothing but the calls that every causal LM has."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from epr_assets.lm.codec import Codec, Joined


class PlainEngine:
    def __init__(self, model: Any, codec: Codec) -> None:
        self._model = model
        self._codec = codec

    def scores(self, pairs: Sequence[Joined]) -> Iterator[tuple[int, float]]:
        return enumerate(map(self._score, pairs))

    def answers(self, prompts: Sequence[str], max_new_tokens: int, stop: str) -> Iterator[tuple[int, str]]:
        return enumerate(self._answer(prompt, max_new_tokens, stop) for prompt in prompts)

    @torch.inference_mode()
    def _score(self, pair: Joined) -> float:
        ids = torch.tensor(pair.ids, device=self._model.device)
        logits = self._model(ids[None], use_cache=False).logits[0, pair.target_start - 1 : -1]
        return float(logits.float().log_softmax(-1).gather(1, ids[pair.target_start :, None]).sum())

    @torch.inference_mode()
    def _answer(self, prompt: str, max_new_tokens: int, stop: str) -> str:
        ids = self._codec.prompt(prompt)
        room = min(max_new_tokens, self._codec.context - len(ids))
        answer: list[int] = []
        cache = None
        while (text := self._codec.finished(answer, room, stop)) is None:
            # Recurrent models return no keys and values, and read everything again.
            unread = torch.tensor([ids + answer if cache is None else answer[-1:]], device=self._model.device)
            output = self._model(unread, past_key_values=cache, use_cache=True)
            cache = output.get("past_key_values")
            answer.append(int(output.logits[0, -1].argmax()))
        return text

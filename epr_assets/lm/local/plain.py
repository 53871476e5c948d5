"""The plain path scores and decodes one text at a time, using only the calls that every causal LM has."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from epr_assets.lm.codec import Codec, TokenizedPair


class PlainPath:
    def __init__(self, model: Any, codec: Codec) -> None:
        # A model may ship with sampling or a repetition penalty switched on.
        model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)
        self._model = model
        self._codec = codec

    def scores(self, pairs: Sequence[TokenizedPair]) -> Iterator[tuple[int, float]]:
        return enumerate(map(self._score, pairs))

    def answers(self, prompts: Sequence[str], max_new_tokens: int, stop: str) -> Iterator[tuple[int, str]]:
        return enumerate(self._answer(prompt, max_new_tokens, stop) for prompt in prompts)

    @torch.inference_mode()
    def _score(self, pair: TokenizedPair) -> float:
        ids = torch.tensor(pair.ids, device=self._model.device)
        logits = self._model(ids[None], use_cache=False).logits[0, pair.target_start - 1 : -1]
        return float(logits.float().log_softmax(-1).gather(1, ids[pair.target_start :, None]).sum())

    @torch.inference_mode()
    def _answer(self, prompt: str, max_new_tokens: int, stop: str) -> str:
        ids = torch.tensor([self._codec.prompt(prompt)], device=self._model.device)
        room = min(max_new_tokens, self._codec.context - ids.shape[1])
        if room <= 0:
            return ""

        def text(so_far: torch.Tensor) -> str | None:
            return self._codec.finished(so_far[0, ids.shape[1] :].tolist(), room, stop)

        def is_finished(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([text(so_far) is not None], device=so_far.device)

        output = self._model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=room, stopping_criteria=[is_finished]
        )
        return text(output) or ""

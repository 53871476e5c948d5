"""One transformer that turns texts into vectors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

Ids = tuple[int, ...]
Pooling = Literal["cls", "mean"]
"""The first position's vector as it is, or the mean of all positions, scaled to unit length."""


class Encoder(nn.Module):
    def __init__(self, model: PreTrainedModel, pooling: Pooling) -> None:
        super().__init__()
        self.model, self._pooling = model, pooling
        if pooling == "cls" and model.config.model_type in ("bert", "roberta", "xlm-roberta"):
            layers: Any = model.get_submodule("encoder.layer")
            layers[-1].attention.output.register_forward_pre_hook(_keep_first_position)

    @property
    def chunk_tokens(self) -> int:
        """Small chunks of like lengths waste little on padding; a GPU needs larger ones to be busy."""
        return 768 if self.model.device.type == "cpu" else 8192

    def forward(self, texts: Sequence[Ids]) -> Tensor:
        """(texts, width)"""
        longest, pad = max(map(len, texts)), self.model.config.pad_token_id or 0
        ids = torch.tensor([[*text, *[pad] * (longest - len(text))] for text in texts], device=self.model.device)
        lengths = torch.tensor([len(text) for text in texts], device=ids.device)
        mask = torch.arange(longest, device=ids.device) < lengths[:, None]
        states: Tensor = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        if self._pooling == "cls":
            return states[:, 0]
        return nn.functional.normalize((states.float() * mask[..., None]).sum(dim=1))


def _keep_first_position(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """After the last attention, positions no longer mix, and only CLS is read."""
    return tuple(states[:, :1] for states in inputs)


def chunks_by_length(texts: Iterable[Ids], max_tokens: int) -> Iterator[list[Ids]]:
    """The distinct texts, shortest first, in chunks that hold at most `max_tokens` once padded."""
    chunk: list[Ids] = []
    for text in sorted(set(texts), key=lambda text: (len(text), text)):
        if chunk and (len(chunk) + 1) * len(text) > max_tokens:
            yield chunk
            chunk = []
        chunk.append(text)
    if chunk:
        yield chunk

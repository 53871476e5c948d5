"""An encoder is one transformer that turns each text into a vector."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from epr_assets.training.encoders.packed import can_pack, read_packed
from epr_assets.training.encoders.sections import Sections

Ids = tuple[int, ...]
Pooling = Literal["cls", "mean", "max", "weightedmean", "lasttoken"]
"""A pooling makes one vector from those of a text's tokens. The names are those of sentence-transformers."""


class Encoder(nn.Module):
    def __init__(self, model: PreTrainedModel, pooling: Pooling, unit_length: bool) -> None:
        super().__init__()
        self.model, self.pooling, self._unit_length = model, pooling, unit_length
        self.sections: Sections | None = None
        self.register_state_dict_post_hook(_copy_tied_weights)  # type: ignore[no-untyped-call]
        if pooling == "cls" and model.config.model_type in ("bert", "roberta", "xlm-roberta"):
            layers: Any = model.get_submodule("encoder.layer")
            layers[-1].attention.output.register_forward_pre_hook(_keep_first_position)

    @property
    def packs(self) -> bool:
        """Say whether texts are read without padding. That pays for a batch of mixed lengths, and in bfloat16."""
        return can_pack(self.model) and (self.training or torch.is_autocast_enabled("cpu"))

    @property
    def chunk_tokens(self) -> int:
        """Return how many tokens to encode at once. Small chunks waste little on padding, but leave a GPU idle."""
        return 768 if self.model.device.type == "cpu" and not self.packs else 8192

    def forward(self, texts: Sequence[Ids]) -> Tensor:
        """Return a matrix with one row for each tokenized text."""
        longest, pad = max(map(len, texts)), getattr(self.model.config, "pad_token_id", None) or 0
        ids = torch.tensor([[*text, *[pad] * (longest - len(text))] for text in texts], device=self.model.device)
        lengths = torch.tensor([len(text) for text in texts], device=ids.device)
        mask = torch.arange(longest, device=ids.device) < lengths[:, None]
        if self.packs:
            return self._vectors(read_packed(self.model, ids, mask, self.pooling == "cls"), ids, mask)
        return self.encode(ids, mask)

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self._vectors(self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state, ids, mask)

    def _vectors(self, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        pooled = self._pool(states, mask)
        vectors = nn.functional.normalize(pooled.float()) if self._unit_length else pooled
        return self.sections.forward(vectors, states, ids, mask) if self.sections else vectors

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.pooling == "cls":
            return states[:, 0]
        if self.pooling == "lasttoken":
            return states[torch.arange(states.shape[0]), mask.sum(dim=1) - 1]
        if self.pooling == "max":
            return states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        weights = (mask.long().cumsum(dim=1) * mask if self.pooling == "weightedmean" else mask)[..., None]
        total = (states.float() * weights).sum(dim=1)
        # Dividing first would change how a unit vector rounds, and so the order of near ties in stored indexes.
        return total if self._unit_length else total / weights.sum(dim=1)


class Unpadded(nn.Module):
    """This is an encoder as it is exported: a function from a matrix of token ids to vectors."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: Tensor) -> Tensor:
        return self.encoder.encode(ids, torch.ones_like(ids).bool())


def _copy_tied_weights(_: nn.Module, weights: dict[str, Tensor], *__: object) -> None:
    """Give each name its own tensor. T5 lists its embeddings twice, and safetensors refuses shared memory."""
    seen = set()
    for name, weight in weights.items():
        if weight.data_ptr() in seen:
            weights[name] = weight.clone()
        seen.add(weight.data_ptr())


def _keep_first_position(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Drop all positions but the first, since they no longer mix after the last attention and only CLS is read."""
    return tuple(states[:, :1] for states in inputs)


def chunks_by_length(texts: Iterable[Ids], max_tokens: int) -> Iterator[list[Ids]]:
    """Yield the distinct texts, shortest first, in chunks that hold at most `max_tokens` once padded."""
    chunk: list[Ids] = []
    for text in sorted(set(texts), key=lambda text: (len(text), text)):
        if chunk and (len(chunk) + 1) * len(text) > max_tokens:
            yield chunk
            chunk = []
        chunk.append(text)
    if chunk:
        yield chunk

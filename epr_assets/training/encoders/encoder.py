"""One transformer with its pooling, which turns token ids into vectors, and its loading from a published model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForTextEncoding,
    BertModel,
    PreTrainedModel,
)

from epr_assets.models.loading import load_config, load_model, read_model_json
from epr_assets.training.encoders.packed import can_pack, read_packed

Ids = tuple[int, ...]
Pooling = Literal["cls", "mean", "max", "weightedmean", "lasttoken"]
"""How token states become one vector. The names are those of sentence-transformers."""

# sentence-transformers stores a pooling's name, and its older releases stored one of these flags.
_POOLING_FLAGS: dict[Pooling, str] = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

PARTS_WIDTH = 128
"""The parts' probabilities are projected at random to this width, which keeps their cosines to within about 0.1."""

_HEAD_GAIN = 20
"""The head starts from zero, so its logits are scaled up to let it learn faster than the layers below it."""


class PartsHead(nn.Module):
    """Predicts which parts an input's output will have, and appends that to the input's vector as a second section.

    Both sections have unit length before they are scaled, so an inner product is a weighted mean of two cosines.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.head, self.bias = nn.Parameter(tensors["head"]), nn.Parameter(tensors["bias"])
        self.projection, self.weights = nn.Buffer(tensors["projection"]), nn.Buffer(tensors["weights"])

    @classmethod
    def untrained(cls, width: int, part_shares: Tensor) -> Self:
        """`part_shares` has the share of the pool's outputs that hold each part. A rarer part weighs more."""
        directions = torch.randn(len(part_shares), PARTS_WIDTH, generator=torch.Generator().manual_seed(0))
        tensors = {
            "head": torch.zeros(len(part_shares), width),
            "bias": part_shares.logit(eps=1e-6) / _HEAD_GAIN,
            "projection": directions * part_shares.reciprocal().log().sqrt()[:, None],
            "weights": torch.tensor([1.0, 0.0]),
        }
        return cls(tensors)

    def forward(self, meaning: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        """Return (texts, width + PARTS_WIDTH). In training, the second section holds the parts' logits instead."""
        meaning_share, parts_share = self.weights[:2].tolist()
        if not (self.training or parts_share):
            return meaning
        # A part's logit is its maximum over the input's tokens. Padding repeats the first, and so changes no maximum.
        by_token = linear(torch.where(mask[..., None], states, states[:, :1]), self.head)
        logits = _HEAD_GAIN * (by_token.max(dim=1).values.float() + self.bias)
        if self.training:
            return torch.cat([meaning, logits], dim=1)
        parts = normalize((logits.sigmoid() @ self.projection).float())
        return torch.cat([meaning * meaning_share**0.5, parts * parts_share**0.5], dim=1)


class Encoder(nn.Module):
    def __init__(self, model: PreTrainedModel, pooling: Pooling, unit_length: bool) -> None:
        super().__init__()
        self.model, self.pooling, self._unit_length = model, pooling, unit_length
        self.parts_head: PartsHead | None = None
        self.register_state_dict_post_hook(_copy_tied_weights)  # type: ignore[no-untyped-call]
        if pooling == "cls" and model.config.model_type in ("bert", "roberta", "xlm-roberta"):
            layers: Any = model.get_submodule("encoder.layer")
            layers[-1].attention.output.register_forward_pre_hook(_keep_first_position)

    @property
    def packs(self) -> bool:
        """Whether texts are packed into one unpadded sequence, which is faster in training and in bfloat16."""
        return can_pack(self.model) and (self.training or torch.is_autocast_enabled("cpu"))

    @property
    def chunk_tokens(self) -> int:
        """How many tokens to encode at once. Small chunks waste little on padding, but leave a GPU idle."""
        return 768 if self.model.device.type == "cpu" and not self.packs else 8192

    def forward(self, texts: Sequence[Ids]) -> Tensor:
        """Return a matrix with one row for each tokenized text."""
        longest, pad = max(map(len, texts)), getattr(self.model.config, "pad_token_id", None) or 0
        ids = torch.tensor([[*text, *[pad] * (longest - len(text))] for text in texts], device=self.model.device)
        lengths = torch.tensor([len(text) for text in texts], device=ids.device)
        mask = torch.arange(longest, device=ids.device) < lengths[:, None]
        if self.packs:
            return self._vectors(read_packed(self.model, ids, mask, self.pooling == "cls"), mask)
        return self.encode(ids, mask)

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self._vectors(self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state, mask)

    def _vectors(self, states: Tensor, mask: Tensor) -> Tensor:
        pooled = self._pool(states, mask)
        vectors = normalize(pooled.float()) if self._unit_length else pooled
        return self.parts_head.forward(vectors, states, mask) if self.parts_head else vectors

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.pooling == "cls":
            return states[:, 0]
        if self.pooling == "lasttoken":
            return states[torch.arange(states.shape[0]), mask.sum(dim=1) - 1]
        if self.pooling == "max":
            return states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        weights = (mask.long().cumsum(dim=1) * mask if self.pooling == "weightedmean" else mask)[..., None]
        return (states.float() * weights).sum(dim=1) / weights.sum(dim=1)


class Unpadded(nn.Module):
    """An encoder in the form that is exported to ONNX: token ids of equal length in, vectors out."""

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


def load_encoder(name: str, revision: str | None = None) -> Any:
    """Load the part of a checkpoint that gives a vector for each token: T5 without its decoder, or the BERT in DPR."""
    config = load_config(name, revision)
    if config.model_type == "dpr":
        bert = load_model(BertModel, name, revision, dtype=torch.float32, key_mapping={r"^\w+\.bert_model\.": ""})
        bert.config.model_type = "bert"
        return bert
    architecture = AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel
    return load_model(architecture, name, revision, dtype=torch.float32)


def own_pooling(name: str, revision: str | None) -> Pooling:
    """Return the pooling in a model's sentence-transformers files, or the mean if they name none that we have."""
    modules = read_model_json(name, revision, "modules.json") or []
    folder = next((module["path"] for module in modules if module["type"].endswith(".Pooling")), None)
    config = (folder and read_model_json(name, revision, f"{folder}/config.json")) or {}
    named = (mode for mode, flag in _POOLING_FLAGS.items() if config.get("pooling_mode") == mode or config.get(flag))
    return next(named, "mean")

"""The trainable retrievers: the paper's dual encoder, and the shared encoder of `epr_plus`.

Both score an example by the inner product of its vector with the query's.
"""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel

from epr_assets import files
from epr_assets.console import progress
from epr_assets.errors import EprError
from epr_assets.models.loading import context_limit, is_causal, load_tokenizer, loading, no_progress_bars, own_prefix
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import Description, PoolText
from epr_assets.runtime.packing import Tokens
from epr_assets.training.encoders.encoder import (
    Encoder,
    Ids,
    PartsHead,
    Pooling,
    Unpadded,
    chunks_by_length,
    load_encoder,
    own_pooling,
)

_WINDOW = 8192
_OPTIONS_FILE, _PARTS_FILE = "encoding.json", "sections.safetensors"


class DualEncoder(nn.Module):
    """Two encoders, as in the paper: one reads a query's input, and the other an example's input and output."""

    kind: str = "dual_encoder"
    _sides: ClassVar[tuple[str, ...]] = ("input", "prompt")
    _pool_text: ClassVar[PoolText] = "pair_text"
    _usual_pooling: ClassVar[Pooling] = "cls"
    _unit_length: ClassVar[bool] = False

    def __init__(
        self, models: Sequence[PreTrainedModel], tokens: Tokens, max_tokens: int, pooling: Pooling, prefix: str
    ) -> None:
        super().__init__()
        self.encoders = [Encoder(model, pooling, self._unit_length) for model in models]
        for side, encoder in zip(self._sides, self.encoders, strict=True):
            self.add_module(f"{side}_encoder", encoder)
        self._tokens, self._prefix = tokens, prefix
        # A long input usually ends in its question, so it loses its start.
        tokens.tokenizer.enable_truncation(max_tokens, direction="left")
        self.eval()

    @classmethod
    def pool_text(cls, example: Example) -> str:
        return str(getattr(example, cls._pool_text))

    @classmethod
    def pretrained(cls, name: str, revision: str | None, max_tokens: int, prefix: str | None = None) -> Self:
        """Start from a published model. `prefix` goes before every text, and None stands for the model's own."""
        model, tokenizer = load_encoder(name, revision), load_tokenizer(name, revision)
        with loading(name):
            causal = is_causal(model)
        has_cls = not causal and tokenizer.encode("a")[:1] == [tokenizer.cls_token_id]
        pooling = "cls" if cls._usual_pooling == "cls" and has_cls else own_pooling(name, revision)
        if causal and pooling == "cls":
            raise EprError(
                f"The encoder {name!r} is causal but pools its first token, so texts that begin alike would get one "
                "vector. Change its pooling to lasttoken or mean, or choose another training.encoder."
            )
        return cls(
            [model, *(copy.deepcopy(model) for _ in cls._sides[1:])],
            Tokens(tokenizer.backend_tokenizer),
            min(max_tokens, tokenizer.model_max_length, context_limit(model.config) or max_tokens),
            pooling,
            own_prefix(name, revision) if prefix is None else prefix,
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        max_tokens = tokenizer.truncation["max_length"]
        options = files.read_json(folder / _OPTIONS_FILE)
        models = [load_encoder(str(folder / side)) for side in cls._sides]
        return cls(models, Tokens(tokenizer), max_tokens, options["pooling"], options["prefix"])

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        for side, encoder in zip(self._sides, self.encoders, strict=True):
            # By default the weights would go back to their published names, which for DPR are not a BERT's.
            encoder.model.save_pretrained(folder / side, save_original_format=False)
        self._tokens.save(folder / "tokenizer.json")
        files.write_json(folder / _OPTIONS_FILE, {"pooling": self.encoders[0].pooling, "prefix": self._prefix})

    def parts(self) -> tuple[Description, Tokenizer, list[nn.Module]]:
        """Return the description, the tokenizer and the networks that `to_onnx.export` writes."""
        graphs = [f"{side}.onnx" for side in self._sides]
        description = Description(self.kind, graphs, self._pool_text, self._prefix, True, blank="")
        return description, self._tokens.tokenizer, [Unpadded(encoder) for encoder in self.encoders]

    def tokenize(self, texts: Sequence[str]) -> list[Ids]:
        """Return the tokens of each text behind the prefix. A text with no tokens gets one, so that it has a vector."""
        encodings = self._tokens.tokenizer.encode_batch_fast([self._prefix + text for text in texts])
        return [tuple(encoding.ids) or (0,) for encoding in encodings]

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self._embed(self.encoders[0], [query.input_text for query in queries])

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        starts = range(0, len(examples), _WINDOW)
        windows = ([self.pool_text(example) for example in examples[start : start + _WINDOW]] for start in starts)
        shown = progress(windows, "Indexing", len(starts), " blocks") if len(starts) > 1 else windows
        return np.concatenate([self._embed(self.encoders[-1], window) for window in shown])

    @torch.inference_mode()
    def _embed(self, encoder: Encoder, texts: Sequence[str]) -> NDArray[np.float32]:
        ids = self.tokenize(texts)
        vectors: dict[Ids, NDArray[np.float32]] = {}
        for chunk in chunks_by_length(ids, encoder.chunk_tokens):
            vectors.update(zip(chunk, encoder(chunk).cpu().numpy().copy(), strict=True))
        return np.stack([vectors[text] for text in ids])


class SharedEncoder(DualEncoder):
    """One encoder for queries and examples, which reads only inputs. Its vectors have unit length."""

    kind = "shared_encoder"
    _sides = ("shared",)
    _pool_text = "input_text"
    _usual_pooling = "mean"
    _unit_length = True

    @classmethod
    def load(cls, folder: Path) -> Self:
        model = super().load(folder)
        if (folder / _PARTS_FILE).exists():
            model.encoders[0].parts_head = PartsHead(load_file(folder / _PARTS_FILE))
        return model.eval()

    def save(self, folder: Path) -> None:
        super().save(folder)
        if head := self.encoders[0].parts_head:
            (folder / _PARTS_FILE).write_bytes(save(head.state_dict()))

    def add_parts_head(self, part_shares: Tensor) -> None:
        """Add an untrained head for the parts, and freeze the embeddings and the lowest third of the layers."""
        (encoder,), width = self.encoders, self.embed_queries([Example("")]).shape[1]
        encoder.parts_head = PartsHead.untrained(width, part_shares).to(encoder.model.device)
        stacks = (module for module in encoder.model.modules() if isinstance(module, nn.ModuleList))
        if layers := max(stacks, key=lambda stack: len(list(stack.parameters())), default=None):
            encoder.model.requires_grad_(False)
            layers[len(layers) // 3 :].requires_grad_(True)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Keep the transformer's dropout off, since drawing its masks is slow on a CPU."""
        super().train(mode)
        self.encoders[0].model.eval()
        return self

    def set_parts_weight(self, weight: float) -> None:
        """Set the weight of the parts' section, beside 1 for the meaning. At 0, vectors leave the section out."""
        if head := self.encoders[0].parts_head:
            head.weights.copy_(torch.tensor([1, weight]) / (1 + weight))


def load_trained(folder: Path) -> DualEncoder:
    return (SharedEncoder if (folder / "shared").exists() else DualEncoder).load(folder)

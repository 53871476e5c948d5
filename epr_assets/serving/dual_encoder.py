"""An encoder for inputs and one for pool examples, with their tokenizer. Similarity is the inner product."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import nn
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from epr_assets.progress import progress
from epr_assets.serving.encoder import Encoder, Ids, Pooling, chunks_by_length
from epr_assets.serving.example import Example
from epr_assets.serving.loading import loading, no_progress_bars
from epr_assets.serving.tokens import Tokens

_WINDOW = 8192


class DualEncoder(nn.Module):
    """The paper's: two encoders that give their CLS vectors. The second reads an example's input and output."""

    kind: ClassVar[str] = "dual_encoder"
    _sides: ClassVar[tuple[str, ...]] = ("input", "prompt")
    _pooling: ClassVar[Pooling] = "cls"

    def __init__(self, models: Sequence[PreTrainedModel], tokens: Tokens, max_tokens: int) -> None:
        super().__init__()
        self.encoders = [Encoder(model, self._pooling) for model in models]
        for side, encoder in zip(self._sides, self.encoders, strict=True):
            self.add_module(f"{side}_encoder", encoder)
        self._tokens = tokens
        tokens.tokenizer.enable_truncation(max_tokens)
        self.eval()

    @staticmethod
    def pool_text(example: Example) -> str:
        return example.pair_text

    @classmethod
    def pretrained(cls, name: str, revision: str | None, max_tokens: int) -> Self:
        with loading(name), no_progress_bars():
            model = AutoModel.from_pretrained(name, revision=revision, dtype=torch.float32)
            tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        limit = min(max_tokens, tokenizer.model_max_length, model.config.max_position_embeddings)
        return cls([model, *(copy.deepcopy(model) for _ in cls._sides[1:])], Tokens(tokenizer.backend_tokenizer), limit)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        max_tokens = tokenizer.truncation["max_length"]
        with loading(str(folder)), no_progress_bars():
            models = [AutoModel.from_pretrained(folder / side, local_files_only=True) for side in cls._sides]
        return cls(models, Tokens(tokenizer), max_tokens)

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        for side, encoder in zip(self._sides, self.encoders, strict=True):
            encoder.model.save_pretrained(folder / side)
        self._tokens.save(folder / "tokenizer.json")

    def tokenize(self, texts: Sequence[str]) -> list[Ids]:
        return [tuple(encoding.ids) for encoding in self._tokens.tokenizer.encode_batch_fast(list(texts))]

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
    """One encoder on both sides, which reads only inputs. Its similarity is a cosine."""

    kind = "shared_encoder"
    _sides = ("shared",)
    _pooling = "mean"

    @staticmethod
    def pool_text(example: Example) -> str:
        return example.input_text

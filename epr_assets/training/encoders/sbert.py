"""An untrained sentence-transformers model. Its vectors have unit length, so their inner product is the cosine."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from torch import Tensor, nn

from epr_assets.errors import EprError
from epr_assets.models.hardware import pick_device
from epr_assets.models.loading import (
    TOKENIZER_OPTIONS,
    check_vocabulary,
    load_model,
    loading,
    no_progress_bars,
    own_prefix,
    read_model_json,
)
from epr_assets.runtime.dense import INDEX_FILE
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import Description
from epr_assets.runtime.searcher import Scores

_BLOCK = 64


class SentenceEncoder:
    kind = "sentence_encoder"

    def __init__(self, name: str, revision: str | None = None, device: str = "cpu", prefix: str | None = None) -> None:
        """Load a model by its name or folder. `prefix` goes before every text, and None stands for the model's own."""
        # The tokenizer is set up anew at each call, which two threads must not do at once.
        self._lock = threading.Lock()
        with loading(name), no_progress_bars():
            self._model = SentenceTransformer(
                name,
                revision=revision,
                device=str(pick_device(device)),
                local_files_only=Path(name).is_dir(),
                trust_remote_code=False,
                processor_kwargs=dict(TOKENIZER_OPTIONS),
            )
            # A saved retriever's encoder keeps the default prompt, or the lack of one, that its index was built with.
            if not (Path(name).is_dir() and (Path(name).parent / INDEX_FILE).exists()):
                self._check(name, revision)
                prefix = (own_prefix(name, revision) or None) if prefix is None else prefix
        if self._model.transformers_model is not None:
            # A long input usually ends in its question, so it loses its start.
            self._model.tokenizer.truncation_side = "left"
        if prefix is not None:
            # As the default prompt, it is applied to every text and saved with the model.
            self._model.prompts["prefix"], self._model.default_prompt_name = prefix, "prefix"

    def _check(self, name: str, revision: str | None) -> None:
        """Refuse a model that sentence-transformers loads without complaint, but whose vectors would mean nothing."""
        if (model := self._model.transformers_model) is None:
            return
        if model.config.model_type == "dpr":
            raise EprError(
                f"The model {name!r} is one half of a DPR pair, which sentence-transformers cannot run. "
                "Use it as training.encoder, or choose another retrieval.sbert_model."
            )
        if hasattr(model.config, "auto_map") or not read_model_json(name, revision, "modules.json"):
            # It was not saved from this architecture, and only loading it ourselves tells which weights are missing.
            load_model(type(model), name, revision)
        tokenizer = self._model.tokenizer
        check_vocabulary(name, tokenizer)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        first, second = self.embed(["a call to my mother", "a song"])
        if np.allclose(first, second, atol=1e-6):
            raise EprError(
                f"The model {name!r} gives different texts one vector, as a causal model does if it pools its first "
                "token. Check its pooling and its tokenizer, or choose another retrieval.sbert_model."
            )

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a vector for each text. A repeated text is encoded once, so that its copies tie exactly."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        # A model without special tokens fails on an empty text.
        distinct = [text or " " for text in rows]
        with self._lock:
            vectors = self._model.encode(distinct, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)[[rows[text] for text in texts]]

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self.embed([query.input_text for query in queries])

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        return self.embed_queries(examples)

    def similarities(self, documents: Sequence[str], queries: Sequence[str]) -> Iterator[Scores]:
        """Yield each query's cosine with every document, computing one block of queries at a time."""
        vectors = self.embed([*documents, *queries])
        for start in range(len(documents), len(vectors), _BLOCK):
            yield from vectors[start : start + _BLOCK] @ vectors[: len(documents)].T

    def parts(self) -> tuple[Description, Tokenizer, list[nn.Module]]:
        """Return the description, the tokenizer and the network that `to_onnx.export` writes."""
        model: Any = self._model
        prefix = model.prompts.get(model.default_prompt_name) or ""
        with self._lock:
            features = model.preprocess(["a"], prompt=prefix or None)
            tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
        # Counting a prompt's tokens sets the tokenizer up anew, so its state after a call cannot be trusted.
        tokenizer.enable_truncation(min(model.max_seq_length, 1 << 31), direction=model.tokenizer.truncation_side)
        constants = {name: value for name, value in features.items() if not isinstance(value, Tensor)}
        description = Description(self.kind, ["shared.onnx"], "input_text", prefix, False, blank=" ")
        return description, tokenizer, [_Unpadded(model, constants)]

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        self._model.save(str(folder), create_model_card=False)


class _Unpadded(nn.Module):
    """All of a model's modules in the form that is exported to ONNX: token ids of equal length in, vectors out."""

    def __init__(self, model: SentenceTransformer, constants: dict[str, object]) -> None:
        super().__init__()
        self.model, self._constants = model, constants

    def forward(self, ids: Tensor) -> Tensor:
        features = self.model({"input_ids": ids, "attention_mask": torch.ones_like(ids), **self._constants})
        return nn.functional.normalize(features["sentence_embedding"][:, : self.model.truncate_dim])

"""Two encoders, one for inputs and one for examples. Each gives its CLS vector; similarity is the inner product."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from epr_assets.data.example import Example
from epr_assets.lm.hub import loading, no_progress_bars
from epr_assets.lm.tokens import Tokens
from epr_assets.progress import progress

Ids = tuple[int, ...]

_WINDOW = 8192


class Encoder(nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        if model.config.model_type in ("bert", "roberta", "xlm-roberta"):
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
        vectors: Tensor = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state[:, 0]
        return vectors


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


class DualEncoder(nn.Module):
    kind: ClassVar[str] = "dual_encoder"

    def __init__(self, input_model: PreTrainedModel, prompt_model: PreTrainedModel, tokens: Tokens, max_tokens: int):
        super().__init__()
        self.input_encoder, self.prompt_encoder = Encoder(input_model), Encoder(prompt_model)
        self._tokens = tokens
        tokens.tokenizer.enable_truncation(max_tokens)
        self.eval()

    @classmethod
    def pretrained(cls, name: str, revision: str | None, max_tokens: int) -> Self:
        with loading(name), no_progress_bars():
            model = AutoModel.from_pretrained(name, revision=revision, dtype=torch.float32)
            tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        limit = min(max_tokens, tokenizer.model_max_length, model.config.max_position_embeddings)
        return cls(model, copy.deepcopy(model), Tokens(tokenizer.backend_tokenizer), limit)

    @classmethod
    def load(cls, folder: Path) -> Self:
        from tokenizers import Tokenizer

        tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        max_tokens = tokenizer.truncation["max_length"]
        with loading(str(folder)), no_progress_bars():
            models = [AutoModel.from_pretrained(folder / side, local_files_only=True) for side in ("input", "prompt")]
        return cls(models[0], models[1], Tokens(tokenizer), max_tokens)

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        self.input_encoder.model.save_pretrained(folder / "input")
        self.prompt_encoder.model.save_pretrained(folder / "prompt")
        self._tokens.save(folder / "tokenizer.json")

    def tokenize(self, texts: Sequence[str]) -> list[Ids]:
        return [tuple(encoding.ids) for encoding in self._tokens.tokenizer.encode_batch_fast(list(texts))]

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self._embed(self.input_encoder, [query.input_text for query in queries])

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        starts = range(0, len(examples), _WINDOW)
        windows = ([example.pair_text for example in examples[start : start + _WINDOW]] for start in starts)
        shown = progress(windows, "Indexing", len(starts), " blocks") if len(starts) > 1 else windows
        return np.concatenate([self._embed(self.prompt_encoder, window) for window in shown])

    @torch.inference_mode()
    def _embed(self, encoder: Encoder, texts: Sequence[str]) -> NDArray[np.float32]:
        ids = self.tokenize(texts)
        vectors: dict[Ids, NDArray[np.float32]] = {}
        for chunk in chunks_by_length(ids, encoder.chunk_tokens):
            vectors.update(zip(chunk, encoder(chunk).cpu().numpy().copy(), strict=True))
        return np.stack([vectors[text] for text in ids])

"""Text becomes tokens in one way, both for the LM and for counting the length of a prompt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from epr_assets.model_files import load_tokenizer


class Tokens:
    """Under this tokenizer, a special token's spelling in the data, such as `<|endoftext|>`, stays text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        self.tokenizer = tokenizer

    @classmethod
    def from_model(cls, name: str, revision: str | None = None) -> Self:
        return cls(load_tokenizer(name, revision).backend_tokenizer)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls(Tokenizer.from_file(str(path)))

    def save(self, path: Path) -> None:
        self.tokenizer.save(str(path), pretty=False)

    def count(self, text: str) -> int:
        """Return how many tokens the LM reads for this text, with its start token if it has one."""
        return len(self.tokenizer.encode(text))

    def counts(self, texts: Sequence[str]) -> list[int]:
        blocks = (list(texts[start : start + 4096]) for start in range(0, len(texts), 4096))
        return [len(encoding) for block in blocks for encoding in self.tokenizer.encode_batch_fast(block)]

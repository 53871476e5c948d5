"""The vector of `epr_plus` has three sections: an input's meaning, the parts that its output will have, and its words.

Each section has unit length before it is scaled, so an inner product is a weighted mean of three cosines.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

PARTS_WIDTH, WORDS_WIDTH = 128, 256
"""Parts and words are projected at random onto this many dimensions, which keeps their cosines to within about 0.1."""

_HEAD_GAIN = 20
"""The head starts from nothing, so this makes it learn that much faster than the layers below it."""


class Sections(nn.Module):
    """This adds the last two sections to an encoder's vector. In training, it adds the logits of the parts instead."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.head, self.bias = nn.Parameter(tensors["head"]), nn.Parameter(tensors["bias"])
        self.projection, self.idf = nn.Buffer(tensors["projection"]), nn.Buffer(tensors["idf"])
        self.signs, self.weights = nn.Buffer(tensors["signs"]), nn.Buffer(tensors["weights"])

    @classmethod
    def untrained(cls, width: int, vocabulary: int, texts: Sequence[Sequence[int]], part_shares: Tensor) -> Self:
        """`texts` are the pool's inputs as tokens, and `part_shares` says what share of its outputs has each part.

        A part or a token counts for more the rarer it is.
        """
        generator, holders = torch.Generator().manual_seed(0), Counter(token for text in texts for token in set(text))
        signs = torch.randint(2, (2, math.isqrt(vocabulary) + 1, WORDS_WIDTH), generator=generator) * 2.0 - 1
        directions = torch.randn(len(part_shares), PARTS_WIDTH, generator=generator)
        tensors = {
            "head": torch.zeros(len(part_shares), width),
            "bias": part_shares.logit(eps=1e-6) / _HEAD_GAIN,
            "projection": directions * part_shares.reciprocal().log().sqrt()[:, None],
            "idf": torch.tensor([math.log((len(texts) + 1) / (holders[token] + 1)) for token in range(vocabulary)]),
            "signs": signs,
            "weights": torch.tensor([1.0, 0.0, 0.0]),
        }
        return cls(tensors)

    def weigh(self, weights: Sequence[float]) -> None:
        """Set what meaning, parts and words count for. A section that counts for nothing is left out of the vector."""
        self.weights.copy_(torch.tensor(weights) / sum(weights))

    def forward(self, meaning: Tensor, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        if self.training:
            return torch.cat([meaning, self._logits(states, mask)], dim=1)
        parts = self._logits(states, mask).sigmoid() @ self.projection
        sections = [meaning, normalize(parts.float()), self._words(ids, mask)]
        weighted = zip(sections, self.weights.tolist(), strict=True)
        return torch.cat([section * weight**0.5 for section, weight in weighted if weight], dim=1)

    def _logits(self, states: Tensor, mask: Tensor) -> Tensor:
        """A part is as likely as the one token that speaks most for it makes it."""
        by_token = linear(states, self.head).masked_fill(~mask[..., None], -torch.inf)
        return _HEAD_GAIN * (by_token.max(dim=1).values.float() + self.bias)

    def _words(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Each token has random signs of its own. They are the product of two rows, so that the tables stay small."""
        rows = self.signs.shape[1]
        signs = self.signs[0][ids % rows] * self.signs[1][ids // rows]
        return normalize((signs * (self.idf[ids] * mask)[..., None]).sum(dim=1))


def split(vectors: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Give the three sections of vectors that were made with equal weights, each at unit length."""
    return np.split(vectors * 3**0.5, [-PARTS_WIDTH - WORDS_WIDTH, -WORDS_WIDTH], axis=1)


def join(sections: Sequence[NDArray[np.float32]], weights: Sequence[float]) -> NDArray[np.float32]:
    """Give the vectors that the encoder makes under these weights, without encoding again."""
    weighted = zip(sections, weights, strict=True)
    return np.hstack([section * (weight / sum(weights)) ** 0.5 for section, weight in weighted if weight])

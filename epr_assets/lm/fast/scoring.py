"""Scoring many pairs in one pass."""

import logging
from collections.abc import Iterator, Sequence

import torch

from epr_assets.lm.codec import Joined
from epr_assets.lm.fast.network import Network
from epr_assets.lm.fast.tree import Tree, TreeAttention, common_length
from epr_assets.lm.hardware import is_out_of_memory

logger = logging.getLogger(__name__)

PASS_TOKENS = {"cpu": 1536, "cuda": 16384}


class Scorer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._budget = PASS_TOKENS.get(network.device.type, PASS_TOKENS["cpu"])

    def __call__(self, pairs: Sequence[Joined]) -> Iterator[tuple[int, float]]:
        yield from ((index, 0.0) for index, pair in enumerate(pairs) if pair.target_start == len(pair.ids))
        order = [index for index, pair in enumerate(pairs) if pair.target_start < len(pair.ids)]
        order.sort(key=lambda index: pairs[index].ids)
        while order:
            batch = order[: _batch_size([pairs[index].ids for index in order[: self._budget + 1]], self._budget)]
            try:
                scores = self._score([pairs[index] for index in batch])
            except (RuntimeError, MemoryError) as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self._budget //= 2
                logger.warning("Out of memory: scoring goes on with %d tokens a pass.", self._budget)
                continue
            yield from zip(batch, scores, strict=True)
            del order[: len(batch)]

    @torch.inference_mode()
    def _score(self, pairs: Sequence[Joined]) -> list[float]:
        network, tree = self._network, Tree()
        nodes, targets = [], []
        for ids, target_start in pairs:
            # Nothing is predicted from the last token, so it is not read.
            nodes += tree.add(ids[:-1])[target_start - 1 :]
            targets += ids[target_start:]
        wanted, rows = network.tensor(nodes).unique(return_inverse=True)
        tokens, positions = network.tensor(tree.tokens), network.tensor(tree.positions)
        hidden = network.forward(tokens, positions, TreeAttention(tree, network), wanted)
        each = network.vocabulary.log_probabilities(hidden, rows, network.tensor(targets)).cpu()
        return [float(part.sum()) for part in each.split([len(ids) - start for ids, start in pairs])]


def _batch_size(texts: Sequence[list[int]], budget: int) -> int:
    """How many of these sorted texts to take. The cut falls where the next pass has the least to read again."""
    tokens = len(texts[0])
    cuts = []
    for count in range(1, len(texts)):
        shared = common_length(texts[count - 1], texts[count])
        cuts.append((tokens < budget // 2, shared, -count))
        tokens += len(texts[count]) - shared
        if tokens > budget:
            return -min(cuts)[-1]
    return len(texts)

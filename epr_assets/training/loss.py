"""Each recipe has its loss."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div

COSINE_SCALE = 20.0
_PARTS_WEIGHT = 5.0


def contrastive_loss(inputs: Tensor, examples: Tensor, ignored: Tensor | None = None) -> Tensor:
    """The paper's loss is the mean negative log likelihood of each input's positive, among all that the batch drew.

    inputs: (B, width). examples: (2B, width), the positives in the inputs' order and then the hard negatives.
    ignored: (B, 2B), true where an example must not count as a negative of that input.
    """
    similarities = inputs @ examples.T
    if ignored is not None:
        own_positive = torch.eye(*similarities.shape, dtype=torch.bool, device=inputs.device)
        similarities = similarities.masked_fill(ignored.to(inputs.device) & ~own_positive, -torch.inf)
    return cross_entropy(similarities, torch.arange(len(inputs), device=inputs.device))


def ranking_loss(vectors: Tensor, scores: Tensor) -> Tensor:
    """This is the mean KL divergence of each text's softmax over the others, by cosine, from that by `scores`.

    vectors: (N, width), of unit length. scores: (N, N), with a row for each text as the query.
    """
    others = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
    ours, wanted = (
        table[others].view(len(vectors), -1).log_softmax(dim=1)
        for table in (COSINE_SCALE * vectors @ vectors.T, scores.to(vectors.device))
    )
    return kl_div(ours, wanted, reduction="batchmean", log_target=True)


def ranking_and_parts_loss(outputs: Tensor, scores: Tensor, parts: Tensor) -> Tensor:
    """This adds to the ranking loss the cross-entropy of the predicted parts, divided by the number of true parts.

    outputs: (N, width + P), each text's vector and then its logits. parts: (N, P), 1 where its output has that part.
    """
    vectors, logits = outputs[:, : -parts.shape[1]], outputs[:, -parts.shape[1] :]
    missed = binary_cross_entropy_with_logits(logits, parts.to(logits), reduction="sum")
    return ranking_loss(vectors, scores) + _PARTS_WEIGHT * missed / max(len(parts), float(parts.sum()))

"""Each recipe has its loss."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

COSINE_SCALE = 20.0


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

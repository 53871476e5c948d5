"""The paper's contrastive loss."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def contrastive_loss(inputs: Tensor, examples: Tensor, ignored: Tensor | None = None) -> Tensor:
    """The mean negative log likelihood of each input's positive, among all the examples that the batch drew.

    inputs: (B, width). examples: (2B, width), the positives in the inputs' order and then the hard negatives.
    ignored: (B, 2B), true where an example must not count as a negative of that input.
    """
    similarities = inputs @ examples.T
    if ignored is not None:
        own_positive = torch.eye(*similarities.shape, dtype=torch.bool, device=inputs.device)
        similarities = similarities.masked_fill(ignored & ~own_positive, -torch.inf)
    return cross_entropy(similarities, torch.arange(len(inputs), device=inputs.device))

"""Training for a certified radius."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def margin_loss(
    logits: Tensor,
    y: Tensor,
    *,
    radius: float,
    constant: Tensor | float = 1.0,
    sharpness: float = 5.0,
) -> Tensor:
    """A smooth hinge on how far each input's certified L2 radius falls short of `radius`.

    `constant` is the network's, or better its `pair_constants()`. More `sharpness` spends less on
    inputs that are already past the radius: accuracy rises, and the mean radius falls.
    """
    gaps = logits.gather(1, y[:, None]) - logits
    rivals = 1 - functional.one_hot(y, logits.shape[1])
    scale = constant[y] + (1 - rivals) if isinstance(constant, Tensor) else math.sqrt(2) * constant
    shortfall = rivals - gaps / (scale * radius)
    return torch.logsumexp(sharpness * shortfall, 1).mean() / sharpness

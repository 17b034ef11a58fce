"""The PyTorch training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepxplore_py.errors import DataError, ModelError
from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.spaces import units

Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]
"""Maps (network, a batch in units, its labels) to the number to descend."""


def cross_entropy(network: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(network(x), y)


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed torch's global streams for dropout and the like, and put them back afterwards."""
    device = torch.device(device)
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def fit(
    network: nn.Module,
    x: Tensor | np.ndarray,
    y: Tensor | np.ndarray,
    recipe: Recipe = Recipe(),  # noqa: B008 (it is frozen)
    *,
    loss: Loss = cross_entropy,
    after_epoch: Callable[[int], object] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> None:
    """Train a network that maps units to logits, in place, and leave it on `device` in eval mode.

    `x` is raw or in units, on any device. `after_epoch` gets the number of epochs done.
    """
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    if len(x) != len(y):
        raise DataError(f"There are {len(x):,} inputs and {len(y):,} labels. Give one for each.")
    y = y if y.is_floating_point() else y.long()
    network.to(device)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    descent = torch.optim.Adam(weights, recipe.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(descent, lambda step: recipe.rate(step, len(x)))
    with seeded(seed, device), torch.enable_grad():
        for epoch in range(1, recipe.epochs + 1):
            network.train()
            for inputs, labels in shuffled(x, y, recipe, device):
                value = loss(network, inputs, labels)
                descent.zero_grad()
                value.backward()
                descent.step()
                schedule.step()
            check_finite(value)
            network.eval()
            if after_epoch:
                after_epoch(epoch)
    descent.zero_grad()


def shuffled(
    x: Tensor, y: Tensor, recipe: Recipe, device: torch.device | str
) -> Iterator[tuple[Tensor, Tensor]]:
    """One epoch's batches, in units."""
    for rows in torch.randperm(len(x)).tensor_split(recipe.batches(len(x))):
        yield units(x[rows].to(device)), y[rows].to(device)


def check_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise ModelError("Training diverged: the loss is not finite. Lower the learning rate.")

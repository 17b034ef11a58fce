"""Adversarial training within an Linf budget, for one trade-off or for all of them at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepxplore_py.constraints.linf import linf_step
from deepxplore_py.errors import UsageError
from deepxplore_py.models import Whitebox
from deepxplore_py.models.once_for_all import OnceForAll
from deepxplore_py.spaces import units
from deepxplore_py.tasks.classify import two_classes

_REACH = 2.5
"""How far all steps together can go, in budgets: across the box from any start, and a bit."""


def pgd(gradient: Callable[[Tensor], Tensor], x: Tensor, *, eps: float, steps: int = 7) -> Tensor:
    """Ascend from a random start within `eps` of the images `x`, whose pixels lie in 0..1."""
    found = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp_(0, 1)
    for _ in range(steps):
        found = linf_step(found, x, gradient(found), eps * _REACH / steps, eps)
    return found


def adversarial_examples(
    model: Whitebox, x: Tensor, y: Tensor, *, eps: float, steps: int = 7
) -> Tensor:
    """PGD examples, in units, for a loaded model of any framework."""

    def loss(rows: slice, logits: Tensor, _: object) -> Tensor:
        return functional.cross_entropy(logits, y[rows], reduction="none")

    return pgd(lambda found: model.gradient(found, loss)[1], units(x), eps=eps, steps=steps)


@dataclass(frozen=True, kw_only=True)
class AdversarialLoss:
    """(1 - lam) times the cross-entropy of a batch, plus lam times that of its PGD examples.

    Call it as `loss(network, x, y)` with pixels in 0..1. For a OnceForAll network each example
    draws its own lam, and the loss is the mean over the network's widths.
    """

    eps: float
    lam: float = 0.5
    steps: int = 7
    preprocess: Callable[[Tensor], Tensor] = lambda x: x
    """From pixels in 0..1 to what the network takes."""

    def __post_init__(self) -> None:
        if not (0 < self.eps <= 1 and 0 <= self.lam <= 1 and self.steps >= 1):
            raise UsageError(
                "eps must be above 0 and at most 1 (pixels run from 0 to 1), lam from 0 to 1, and "
                f"steps at least 1; got eps={self.eps}, lam={self.lam}, steps={self.steps}."
            )

    def __call__(self, network: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        if not (x.is_floating_point() and x.min() >= 0 and x.max() <= 1):
            raise UsageError(
                f"Adversarial training takes float pixels in 0..1, not {x.min():g}..{x.max():g} "
                f"as {x.dtype}. Pass any scaling or normalisation as preprocess=."
            )
        if not isinstance(network, OnceForAll):
            lam = torch.full((len(x),), self.lam)
            return self._mixed(network, lambda x, lam: network(x), x, y, lam)
        lam = _draw(network.lambdas, len(x))
        forwards = [partial(network, width=width) for width in network.widths]
        return torch.stack([self._mixed(network, each, x, y, lam) for each in forwards]).mean()

    def _mixed(
        self, network: nn.Module, forward: Callable[..., Tensor], x: Tensor, y: Tensor, lam: Tensor
    ) -> Tensor:
        def losses(inputs: Tensor, rows: Tensor) -> Tensor:
            logits = forward(self.preprocess(inputs), lam[rows])
            if logits.shape[1] == 1:  # A binary classifier's lone logit.
                logits = two_classes(logits)
            return functional.cross_entropy(logits, y[rows], reduction="none")

        def gradient(inputs: Tensor) -> Tensor:
            inputs = inputs.detach().requires_grad_()
            return torch.autograd.grad(losses(inputs, attacked).sum(), inputs)[0]

        clean, attacked = (lam < 1).nonzero()[:, 0], (lam > 0).nonzero()[:, 0]
        found = x[attacked]
        if len(attacked):
            with _evaluating(network), torch.enable_grad():
                found = pgd(gradient, found, eps=self.eps, steps=self.steps)
        # One pass for both kinds, so that batch norm trains on the statistics that it will keep.
        each = losses(torch.cat([x[clean], found]), torch.cat([clean, attacked]))
        return (each * torch.cat([1 - lam[clean], lam[attacked]]).to(each)).sum() / len(x)


def _draw(lambdas: tuple[float, ...], count: int) -> Tensor:
    """Each end gets as many examples as all the values between them together.

    With even odds the shared weights settle near the middle, and lam = 1 ends far less robust.
    """
    odds = torch.ones(len(lambdas))
    odds[[0, -1]] = max(1.0, len(lambdas) - 2)
    return torch.tensor(lambdas)[odds.multinomial(count, replacement=True)]


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode

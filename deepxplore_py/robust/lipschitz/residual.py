"""Layers that keep their input's shape: convex potential and skew-orthogonal ones."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepxplore_py.errors import UsageError
from deepxplore_py.robust.lipschitz.base import Bounded, Constrained
from deepxplore_py.robust.lipschitz.spectral import PowerIteration, unit_norm


class _ConvexPotential(Constrained, Bounded):
    """x - 2 W' relu(W x + b). With |W| <= 1, its Jacobian I - 2 W' D W lies between -I and I."""

    def __init__(self, shape: tuple[int, ...], constant: float) -> None:
        super().__init__(constant)
        self.weight = nn.Parameter(nn.init.xavier_normal_(torch.empty(shape)))
        self.bias = nn.Parameter(torch.zeros(shape[0]))
        self.estimate = PowerIteration(self.weight)

    def derive(self) -> Tensor:
        return self.weight / self.estimate(self.weight)

    def prove(self) -> Tensor:
        return unit_norm(self.weight)


class CPLLinear(_ConvexPotential):
    """A dense convex potential layer (Meunier et al., 2022). It is its own activation."""

    def __init__(self, features: int, hidden: int | None = None, *, constant: float = 1.0) -> None:
        super().__init__((hidden or features, features), constant)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.unit_weight()
        pull = functional.linear(x, weight, self.bias).relu() @ weight
        return self.scaled(torch.sub(x, pull, alpha=2))


class CPLConv2d(_ConvexPotential):
    """A convolutional convex potential layer. It is its own activation."""

    def __init__(self, channels: int, kernel_size: int, *, constant: float = 1.0) -> None:
        super().__init__((channels, channels, kernel_size, kernel_size), constant)
        self.padding = kernel_size // 2

    def forward(self, x: Tensor) -> Tensor:
        weight = self.unit_weight()
        hidden = functional.conv2d(x, weight, self.bias, padding=self.padding).relu()
        pull = functional.conv_transpose2d(hidden, weight, padding=self.padding)
        return self.scaled(torch.sub(x, pull, alpha=2))


class SOCConv2d(Constrained, Bounded):
    """A skew-orthogonal convolution (Singla and Feizi, 2021): exp(A) x, for a skew convolution A.

    A's eigenvalues are imaginary, so the series cut after A^n is within |A|^(n+1) / (n+1)! of an
    orthogonal map. In eval mode the result is divided by one plus that remainder.
    """

    MAX_NORM = 2.0
    TRAINING_TERMS = 5
    EVAL_TERMS = 11

    def __init__(self, channels: int, kernel_size: int, *, constant: float = 1.0) -> None:
        super().__init__(constant)
        if kernel_size % 2 == 0:
            raise UsageError(f"A skew convolution needs an odd kernel size, not {kernel_size}.")
        weight = torch.empty(channels, channels, kernel_size, kernel_size)
        self.weight = nn.Parameter(nn.init.xavier_normal_(weight, gain=0.1))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.estimate = PowerIteration(_skew(self.weight))

    def forward(self, x: Tensor) -> Tensor:
        skew = self.unit_weight() * self.MAX_NORM
        terms = self.TRAINING_TERMS if self.training else self.EVAL_TERMS
        y = x
        for power in range(terms, 0, -1):
            y = torch.add(x, functional.conv2d(y, skew, padding="same"), alpha=1 / power)
        if not self.training:
            y = y / (1 + self.MAX_NORM ** (terms + 1) / math.factorial(terms + 1))
        return self.scaled(y + self.bias[:, None, None])

    def derive(self) -> Tensor:
        skew = _skew(self.weight)
        return skew / self.estimate(skew).clamp_min(1)

    def prove(self) -> Tensor:
        # Rounding is symmetric about 0, so the rounded kernel is still exactly skew.
        return unit_norm(_skew(self.weight), least=1.0)


def _skew(kernel: Tensor) -> Tensor:
    return kernel - kernel.transpose(0, 1).flip(2, 3)

"""Norm-preserving layers without weights."""

import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.robust.lipschitz.base import Bounded


class MaxMin(Bounded):
    """Sorts each channel of the first half with its partner in the second. An odd one passes."""

    def __init__(self, *, constant: float = 1.0) -> None:
        super().__init__(constant)

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        a, b, odd = x.split([half, half, x.shape[1] % 2], 1)
        # Several times faster to differentiate than maximum and minimum, and a permutation at ties.
        excess = (a - b).relu()
        return self.scaled(torch.cat([b + excess, a - excess, odd], 1))


class Downsample(Bounded):
    """Moves each block of pixels into channels, after padding ragged edges with zeros."""

    def __init__(self, factor: int = 2) -> None:
        super().__init__(1.0)
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        padding = (0, -x.shape[-1] % self.factor, 0, -x.shape[-2] % self.factor)
        return functional.pixel_unshuffle(functional.pad(x, padding), self.factor)


class PadChannels(Bounded):
    """Appends channels, or features, of zeros: the way to widen before a layer that cannot."""

    def __init__(self, extra: int) -> None:
        super().__init__(1.0)
        self.extra = extra

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x, (0, 0) * (x.ndim - 2) + (0, self.extra))

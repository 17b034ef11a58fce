"""What the rules of both frameworks share. Where it can, the runtime shows what an op does."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.models.graph.ops import Unsupported
from deepxplore_py.models.graph.translate.steps import Rule, Step

ALL = sys.maxsize
"""As a rule's operands: any number of them."""
FLAG = (0, 1)


def plain(function: Callable[..., Tensor], operands: int = 1) -> Rule:
    """The rule of an op that has no attributes."""
    return Rule(lambda _, *inputs: function(*inputs), operands=operands)


def folded(function: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    return plain(lambda *inputs: reduce(function, inputs), ALL)


def move(step: Step, x: Tensor, *_: Any) -> list[Tensor]:
    """An op that only moves elements, or pads: let the runtime move their positions."""
    if x.numel() * torch.finfo(x.dtype).eps > 2:
        raise Unsupported(f"{step.op} of more elements than {x.dtype} can number")
    positions = step.run(np.arange(1, x.numel() + 1).reshape(x.shape))
    flat, outputs = F.pad(x.flatten(), (1, 0)), []
    for moved, padding in zip(positions, step.run(np.zeros(())), strict=True):
        index = torch.tensor(np.where(moved == padding, 0, moved).astype(np.int64), device=x.device)
        outputs.append(flat[index.flatten()].view(index.shape) + x.new_tensor(padding))
    return outputs


def resize(step: Step, x: Tensor, *_: Any) -> Tensor:
    """An op that interpolates along each axis apart: the runtime's answers to impulses."""
    for axis, length in enumerate(x.shape):

        def response(profile: np.ndarray, axis: int = axis) -> np.ndarray:
            (y,) = step.run(profile.reshape(-1, *[1] * (len(step.shape) - axis - 1)))
            return np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis])[0].copy()

        profile = np.cos(np.arange(length))
        if step.shape[axis] != length or not np.allclose(response(profile), profile, 0, 1e-6):
            matrix = x.new_tensor(np.stack([response(impulse) for impulse in np.eye(length)]))
            x = (x.movedim(axis, -1) @ matrix).movedim(-1, axis)
    return x


@dataclass(frozen=True)
class Sliding:
    """A window that slides over inputs with their channels first, and one or two more axes."""

    source: Sequence[int]
    target: Sequence[int]
    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int] | str
    """The padding ahead of each axis, or the side that gets the odd one: "first" or "last"."""

    def __post_init__(self) -> None:
        if len(self.source) > 2:
            raise Unsupported("a 3-D convolution or pooling")

    def _padded(self, x: Tensor, value: float = 0.0) -> Tensor:
        edges: list[int] = []
        for axis, length in enumerate(self.source):
            reach = (self.kernel[axis] - 1) * self.dilation[axis] + 1
            missing = max((self.target[axis] - 1) * self.stride[axis] + reach - length, 0)
            if isinstance(self.before, str):
                ahead = (missing + (self.before == "first")) // 2
            else:
                ahead = self.before[axis]
            edges = [ahead, max(missing - ahead, 0), *edges]
        return F.pad(x, edges, value=value)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        convolution = F.conv1d if len(self.source) == 1 else F.conv2d
        groups = x.shape[1] // weight.shape[1]
        settings = (tuple(self.stride), 0, tuple(self.dilation), groups)
        return convolution(self._padded(x), weight, bias, *settings)

    def maximum(self, x: Tensor) -> Tensor:
        pool: Any = F.max_pool1d if len(self.source) == 1 else F.max_pool2d
        return pool(self._padded(x, -math.inf), self.kernel, self.stride, 0, self.dilation)

    def average(self, x: Tensor, of_ones: np.ndarray) -> Tensor:
        """The runtime's averages of ones show what it divides each window by."""
        ones = x.new_ones(x.shape[1], 1, *self.kernel)
        counts = self.convolve(torch.ones_like(x), ones).clamp_min(1)
        return self.convolve(x, ones) * (x.new_tensor(of_ones) / counts)

"""The ops that every model is lowered to, and a graph of them.

Ops map flat float64 batches, (N, size), so a reshape is no op at all. Linear ops also carry
coefficients backward. These have one linear form per column, (size, forms), which keeps the
strided loops of a convolution vectorised.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.batching import batch_size
from deepxplore_py.models.graph.norms import ROUND_UP, Pair, conv_norm, matrix_norm

Frame = tuple[int, int, int]
"""Channels, height and width."""

_PATCH_VALUES = 1 << 18


class Unsupported(Exception):
    """A model holds something with no sound rule. The message names it."""


class Op(ABC):
    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def __call__(self, *inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def lipschitz(self, *inputs: float) -> float:
        """A bound on the L2 change of the output, from bounds on those of the inputs."""

    def work(self) -> int:
        """The multiplications for each element of the output."""
        return 1


@dataclass(frozen=True, eq=False)
class Linear(Op):
    """An affine map of one input."""

    weight: Tensor
    bias: Tensor
    """One value for each element of the output."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.apply(*inputs) + self.bias

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """The map without its bias."""

    @abstractmethod
    def transpose(self, forms: Tensor) -> Tensor: ...

    @abstractmethod
    def readers(self) -> int:
        """The most outputs that read one input: the length of the sums in `transpose`."""

    def absolute(self) -> Self:
        return replace(self, weight=self.weight.abs())


@dataclass(frozen=True, eq=False)
class Select(Linear):
    """`weight * x[index] + bias`: scaling, transposes, slices and padding of every kind."""

    index: Tensor
    inputs: int

    def apply(self, x: Tensor) -> Tensor:
        return x[:, self.index] * self.weight

    def transpose(self, forms: Tensor) -> Tensor:
        total = forms.new_zeros(self.inputs, forms.shape[1])
        return total.index_add_(0, self.index, forms * self.weight[:, None])

    def readers(self) -> int:
        return int(self.index.bincount().max())

    def lipschitz(self, *inputs: float) -> float:
        return inputs[0] * self.transpose(self.weight[:, None]).max().sqrt().item() * ROUND_UP


@dataclass(frozen=True, eq=False)
class Dense(Linear):
    """An (outputs, inputs) matrix, applied to each run of `inputs` elements."""

    def apply(self, x: Tensor) -> Tensor:
        return F.linear(x.unflatten(1, (-1, self.weight.shape[1])), self.weight).flatten(1)

    def transpose(self, forms: Tensor) -> Tensor:
        return (self.weight.T @ forms.unflatten(0, (-1, len(self.weight)))).flatten(0, 1)

    def readers(self) -> int:
        return len(self.weight)

    def lipschitz(self, *inputs: float) -> float:
        return inputs[0] * matrix_norm(self.weight)

    def work(self) -> int:
        return self.weight.shape[1]


@dataclass(frozen=True)
class Window:
    """Where a sliding window reads. The padding at the far edges follows from the frames."""

    source: Frame
    target: Frame
    kernel: Pair
    stride: Pair
    padding: Pair
    """Above and to the left."""
    dilation: Pair = (1, 1)

    def span(self, size: Iterable[int]) -> list[int]:
        """The height and width of input that a block of outputs reads."""
        axes = zip(size, self.stride, self.kernel, self.dilation, strict=True)
        return [(n - 1) * stride + (taps - 1) * gap + 1 for n, stride, taps, gap in axes]

    def edges(self) -> list[int]:
        """The padding in torch's order: negative where no window reaches."""
        (top, left), (height, width) = self.padding, self.span(self.target[1:])
        return [left, width - left - self.source[2], top, height - top - self.source[1]]

    def pad(self, x: Tensor, value: float = 0.0) -> Tensor:
        return F.pad(x.unflatten(1, self.source), self.edges(), value=value)

    def _taps(self, size: Iterable[int]) -> Iterator[tuple[slice, ...]]:
        axes = zip(size, self.stride, self.kernel, self.dilation, strict=True)
        return product(
            *(
                [slice(i * gap, i * gap + (n - 1) * stride + 1, stride) for i in range(taps)]
                for n, stride, taps, gap in axes
            )
        )

    def gather(self, x: Tensor, padding: float) -> Tensor:
        """What each tap of each window reads from a batch: (taps, N, windows)."""
        padded = self.pad(x, padding)
        return torch.stack([padded[:, :, *tap] for tap in self._taps(self.target[1:])]).flatten(2)

    def spread(self, taps: Iterable[Tensor]) -> Tensor:
        """Sum each tap's (C, h, w, forms) coefficients onto the block of input that they read."""
        taps = iter(taps)
        first = next(taps)
        channels, *size, forms = first.shape
        block = first.new_zeros(channels, *self.span(size), forms)
        for tap, coefficients in zip(self._taps(size), chain([first], taps), strict=True):
            block[:, *tap].add_(coefficients)
        return block

    def crop(self, block: Tensor) -> Tensor:
        """The spread of a whole output, as flat forms over the input."""
        edges = [-edge for edge in self.edges()]
        return (F.pad(block, [0, 0, *edges]) if any(edges) else block).flatten(0, 2)


@dataclass(frozen=True, eq=False)
class Conv(Linear):
    """A convolution with zero padding. Average pooling is one too."""

    window: Window
    groups: int

    def apply(self, x: Tensor) -> Tensor:
        at = self.window
        # In float64, torch copies out every patch of its batch at once, far past any cache.
        rows = batch_size(at.source[0] * math.prod(at.kernel + at.target[1:]), _PATCH_VALUES)
        settings = (self.weight, None, at.stride, 0, at.dilation, self.groups)
        return torch.cat([F.conv2d(at.pad(part), *settings) for part in x.split(rows)]).flatten(1)

    def spread(self, block: Tensor) -> Tensor:
        """The transpose on a (C, h, w, forms) block of the output."""
        grouped = block.flatten(1).unflatten(0, (self.groups, -1)).squeeze(0)
        shape = (self.window.source[0], -1, *block.shape[1:])
        # One row of the kernel at a time, so that the products stay in the cache.
        rows = self.weight.unflatten(0, (self.groups, -1)).permute(3, 0, 2, 4, 1).flatten(2, 3)
        return self.window.spread(
            tap
            for row in rows.squeeze(1).contiguous()
            for tap in (row @ grouped).view(shape).unbind(1)
        )

    def transpose(self, forms: Tensor) -> Tensor:
        return self.window.crop(self.spread(forms.unflatten(0, self.window.target)))

    def readers(self) -> int:
        return self.weight[:, 0].numel() // self.groups

    def lipschitz(self, *inputs: float) -> float:
        at = self.window
        return inputs[0] * conv_norm(
            self.weight, at.source[1:], stride=at.stride, dilation=at.dilation, groups=self.groups
        )

    def work(self) -> int:
        return self.weight[0].numel()


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    window: Window
    floor: float
    """Takes part in every maximum: 0 stands for a ReLU next to the pooling."""

    @property
    def name(self) -> str:
        return "relu, maxpool" if self.floor == 0 else "maxpool"

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.window.gather(inputs[0], -math.inf).amax(0).clamp_min(self.floor)

    def lipschitz(self, *inputs: float) -> float:
        at = self.window
        readers = at.spread(torch.ones(math.prod(at.kernel), 1, *at.target[1:], 1))
        return inputs[0] * math.sqrt(at.crop(readers).max().item())

    def work(self) -> int:
        return math.prod(self.window.kernel)


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """A continuous function of each element, with what is known of its derivatives."""

    label: str
    function: Callable[[Tensor], Tensor]
    slopes: tuple[float, float]
    """Bounds on the first derivative."""
    curvature: float = 0.0
    """A bound on the size of the second derivative, away from the kinks."""
    kinks: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return self.label

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)

    def lipschitz(self, *inputs: float) -> float:
        return inputs[0] * max(map(abs, self.slopes))


class Add(Op):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.add(*inputs)

    def lipschitz(self, *inputs: float) -> float:
        return sum(inputs)


class Concat(Op):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, 1)

    def lipschitz(self, *inputs: float) -> float:
        return math.hypot(*inputs)


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """A layer known only by the Lipschitz constant that it proves for itself."""

    layer: Callable[[Tensor], Tensor]
    shape: tuple[int, ...]
    constant: float

    @property
    def name(self) -> str:
        return type(self.layer).__name__

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.layer(inputs[0].unflatten(1, self.shape).clone()).flatten(1)

    def lipschitz(self, *inputs: float) -> float:
        return inputs[0] * self.constant


@dataclass(frozen=True, eq=False)
class Node:
    """An op on earlier nodes. The graph's input has neither."""

    op: Op | None
    inputs: tuple["Node", ...]
    size: int

    def __repr__(self) -> str:
        return f"Node({self.op.name if self.op else 'input'}, {self.size})"


@dataclass(frozen=True, eq=False)
class Graph:
    """A map from inputs in units to logits."""

    nodes: tuple[Node, ...]
    """Each after its inputs: the graph's input first, the logits last."""
    epsilon: float = 0.0
    """Of the coarsest type that the model itself computes in."""

    def __call__(self, x: Tensor) -> Tensor:
        last_reader = {source: node for node in self.nodes for source in node.inputs}
        values = {self.nodes[0]: x.double().flatten(1)}
        for node, op in self.steps():
            values[node] = op(*(values[source] for source in node.inputs))
            for source in set(node.inputs):
                if last_reader[source] is node:
                    del values[source]
        return values[self.nodes[-1]]

    def steps(self) -> list[tuple[Node, Op]]:
        return [(node, node.op) for node in self.nodes if node.op]

    def work(self) -> int:
        """The multiplications for one input."""
        return sum(node.size * op.work() for node, op in self.steps())

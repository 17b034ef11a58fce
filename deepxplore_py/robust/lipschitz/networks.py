"""Classifiers with a chosen Lipschitz constant."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from deepxplore_py.errors import UsageError
from deepxplore_py.robust.lipschitz.base import Constrained, Scaled, positive
from deepxplore_py.robust.lipschitz.fixed import Downsample, MaxMin, PadChannels
from deepxplore_py.robust.lipschitz.linear import (
    AOLConv2d,
    AOLLinear,
    LipschitzHead,
    OrthogonalLinear,
)
from deepxplore_py.robust.lipschitz.residual import CPLConv2d, CPLLinear, SOCConv2d

DenseKind = Literal["orthogonal", "cpl", "aol"]
ConvKind = Literal["cpl", "soc", "aol"]


class LipschitzNetwork(nn.Sequential):
    """A chain of this package's layers, and of `nn.Flatten`, that ends in a `LipschitzHead`."""

    @property
    def constant(self) -> float:
        """The bound on the logits in eval mode."""
        for layer in self:
            if not isinstance(layer, Scaled | nn.Flatten):
                raise UsageError(
                    f"A {type(layer).__name__} has no stated Lipschitz constant. "
                    "Replace it with a layer that has one, or ask certify for the bound."
                )
        return math.prod(layer.constant for layer in self if isinstance(layer, Scaled))

    def pair_constants(self) -> Tensor:
        """(classes, classes): the Lipschitz constant of the gap between each two logits."""
        head = self[-1]
        if not isinstance(head, LipschitzHead):
            raise UsageError("Pair constants come from the last layer. Make it a LipschitzHead.")
        rows = head.unit_weight()
        return self.constant * torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist")


def lipschitz_mlp(
    features: int,
    classes: int,
    *,
    kind: DenseKind = "orthogonal",
    hidden: Sequence[int] = (512, 512, 512, 512),
    constant: float = 1.0,
    activation_constant: float = 1.0,
) -> LipschitzNetwork:
    """A dense classifier of flattened inputs, whose L2 Lipschitz constant is at most `constant`.

    Each activation has `activation_constant`, and the weights are scaled to make up the rest.
    """
    return _network(_dense(features, hidden, classes, kind), constant, activation_constant)


def lipschitz_convnet(
    shape: tuple[int, int, int],
    classes: int,
    *,
    kind: ConvKind = "cpl",
    channels: Sequence[int] = (16, 64),
    depth: int = 2,
    dense: DenseKind = "orthogonal",
    hidden: Sequence[int] = (512,),
    constant: float = 1.0,
    activation_constant: float = 1.0,
) -> LipschitzNetwork:
    """A classifier of (C, H, W) images. For the constants, see `lipschitz_mlp`.

    Each entry of `channels` is a stage that halves the resolution and has `depth` convolutions.
    """
    _check_kind(kind, ("cpl", "soc", "aol"))
    have, height, width = shape
    layers: list[nn.Module] = []
    for want in channels:
        layers += [Downsample(), *_resize(4 * have, want)]
        layers += [layer for _ in range(depth) for layer in _convolution(want, kind)]
        have, height, width = want, math.ceil(height / 2), math.ceil(width / 2)
    layers += _dense(have * height * width, hidden, classes, dense)
    return _network(layers, constant, activation_constant)


def _resize(have: int, want: int) -> list[nn.Module]:
    if want < have:
        return [AOLConv2d(have, want, 1)]
    return [PadChannels(want - have)] if want > have else []


def _convolution(channels: int, kind: ConvKind) -> list[nn.Module]:
    if kind == "cpl":
        return [CPLConv2d(channels, 3)]
    return [SOCConv2d(channels, 3) if kind == "soc" else AOLConv2d(channels, channels, 3), MaxMin()]


def _dense(features: int, hidden: Sequence[int], classes: int, kind: DenseKind) -> list[nn.Module]:
    _check_kind(kind, ("orthogonal", "cpl", "aol"))
    layers: list[nn.Module] = [nn.Flatten()]
    if kind == "cpl":
        layers += [CPLLinear(features, size) for size in hidden]
        return [*layers, LipschitzHead(features, classes)]
    sizes = [features, *hidden]
    for pair in pairwise(sizes):
        layers += [OrthogonalLinear(*pair) if kind == "orthogonal" else AOLLinear(*pair), MaxMin()]
    return [*layers, LipschitzHead(sizes[-1], classes)]


def _network(layers: list[nn.Module], constant: float, activation: float) -> LipschitzNetwork:
    activations = [each for each in layers if isinstance(each, MaxMin | CPLLinear | CPLConv2d)]
    linear = [each for each in layers if isinstance(each, Constrained) and each not in activations]
    in_activations = positive(activation, "activation_constant") ** len(activations)
    for each in activations:
        each.constant = activation
    for layer in linear:
        layer.constant = (positive(constant, "constant") / in_activations) ** (1 / len(linear))
    return LipschitzNetwork(*layers)


def _check_kind(kind: str, known: tuple[str, ...]) -> None:
    if kind not in known:
        raise UsageError(f"There is no layer kind {kind!r} here. Use one of {', '.join(known)}.")

"""What a decoder is, and what the layouts have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Decode = Callable[..., tuple[Tensor, Tensor]]
"""From a detector's outputs, batch first and in its own order, to boxes and scores.

Those are (N, A, 4) corners in 0..1 of the network's input, and (N, A, classes) probabilities.
"""
LARGEST_SHARE = 4
"""Coordinates above this are pixels, not shares of the input."""


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What a model returned on a few inputs, by which its layout is told."""

    parts: dict[str, Tensor]
    size: tuple[int, int]
    """The height and width of the network's input."""
    anchors: tuple[tuple[float, float], ...] = ()
    named: bool = False
    """Whether the user named the layout, so that it only has to fit, and need not be evident."""

    def __str__(self) -> str:
        shapes = {name: "x".join(map(str, part.shape[1:])) for name, part in self.parts.items()}
        return ", ".join(f"{name} ({shape or 1})" for name, shape in shapes.items())

    def tables(self) -> Iterator[tuple[int, Tensor]]:
        """The outputs that have rows and columns, each with its position."""
        for position, part in enumerate(self.parts.values()):
            if len(_axes(part)) == 2:
                yield position, table(part)

    def extent(self, like: Tensor) -> Tensor:
        """What pixel coordinates are divided by."""
        return like.new_tensor([self.size[1], self.size[0]] * 2)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """One way in which detectors give their boxes."""

    name: str
    summary: str
    fit: Callable[[Outputs], Decode | None]
    """How to decode these outputs; None if they are not of this layout."""
    listed: bool = False
    """Whether the model has suppressed its boxes already, and lists only those that are left."""
    geometry: dict[str, Any] = field(default_factory=dict)
    """How the family's own code brings a photo to the network's size, as fields of a Preprocess."""
    pixels: dict[str, Any] = field(default_factory=dict)
    """The options for the family's usual pixels, if those are not RGB in 0..1."""


@dataclass(frozen=True)
class Decoder:
    layout: Layout
    decode: Decode


def _axes(part: Tensor) -> list[int]:
    """One input's shape, without axes of length one, unless a table needs them."""
    shape = list(part.shape[1:])
    while len(shape) > 2 and 1 in shape:
        shape.remove(1)
    return shape


def table(part: Tensor) -> Tensor:
    return part.reshape(len(part), *_axes(part))


def are_shares(values: Tensor) -> bool:
    """Whether all lie in 0..1, but for the rounding of a quantised output."""
    return values.numel() > 0 and bool(values.min() >= -0.02 and values.max() <= 1.02)


def are_corners(boxes: Tensor) -> bool:
    """Whether the last two numbers exceed the first two, as sizes would not exceed centres."""
    return bool((boxes[..., 2:] >= boxes[..., :2]).all(-1).float().mean() > 0.99)


def are_pixels(boxes: Tensor) -> bool:
    return bool(boxes.abs().mean() > LARGEST_SHARE / 2)


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def turned(boxes: Tensor) -> Tensor:
    """Corners with x first, from corners with y first."""
    return boxes[..., [1, 0, 3, 2]]

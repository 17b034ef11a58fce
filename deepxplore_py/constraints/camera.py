"""Faults of a camera and its surroundings, each a family with one parameter."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.constraints.base import GREY_LEVELS, per_row
from deepxplore_py.constraints.family import Family, Graded
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import count
from deepxplore_py.spaces import LEVELS, Images


class Lighting(Family):
    """Every pixel gets brighter, or darker, by the same amount."""

    spaces = (Images,)
    measure = GREY_LEVELS
    directions = ("darker", "brighter")
    unit = 1 / LEVELS
    discrete = True

    def __init__(self, data: Dataset, options: Options) -> None:
        self.levels = options.levels("max", "0.3")
        self.spec = options.spec()

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return seeds + per_row(levels.short(), seeds)

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        levels = count(round(change["linf"] * LEVELS), "grey level")
        return f"{'brighter' if change['amount'] > 0 else 'darker'} by {levels}"


class Shift(Family):
    """The picture moves by whole pixels, and its edge repeats."""

    moves = True
    spaces = (Images,)
    directions = ("left or up", "right or down")
    unit = 1
    discrete = True

    def __init__(self, data: Dataset, options: Options) -> None:
        self.dim = 3 if options.choice("axis", ("x", "y")) == "x" else 2
        length = data.shape[self.dim - 1]
        self.levels = options.integer("max", max(length // 10, 1), most=length - 1)
        self.spec = options.spec()

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        length = seeds.shape[self.dim]
        source = (torch.arange(length, device=seeds.device) - levels[:, None]).clamp(0, length - 1)
        index = source[:, None, None, :] if self.dim == 3 else source[:, None, :, None]
        return seeds.gather(self.dim, index.expand_as(seeds))


class Contrast(Graded):
    """Distances from the picture's mean brightness are multiplied by 1 + amount."""

    spaces = (Images,)

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 0.5, most=1)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        x = seeds.float()
        return x + self._amounts(seeds, levels) * (x - x.mean((1, 2, 3), keepdim=True))


class Fog(Graded):
    """An even white veil, whose opacity is the amount."""

    spaces = (Images,)
    signed = False

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 0.4, most=1)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return seeds + self._amounts(seeds, levels) * (LEVELS - seeds)


class Blur(Graded):
    """Gaussian blur, whose standard deviation in pixels is the amount."""

    spaces = (Images,)
    signed = False

    def __init__(self, data: Dataset, options: Options) -> None:
        side = min(data.shape[1:])
        self._configure(options, max(side / 112, 1), most=side)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        sigma = self._amounts(seeds, levels).clamp_min(1e-3)

        def weights(length: int) -> Tensor:
            position = torch.arange(length, device=seeds.device)
            distance = (position - position[:, None]) / sigma
            # Cut off at four sigmas: beyond lie denormal floats, which are very slow.
            return torch.where(distance.abs() <= 4, -0.5 * distance**2, -torch.inf).softmax(-1)

        return weights(seeds.shape[2]) @ seeds.float() @ weights(seeds.shape[3]).mT


class Rotation(Graded):
    """The picture turns anticlockwise about its centre by the amount in degrees."""

    moves = True
    directions = ("clockwise", "anticlockwise")
    spaces = (Images,)

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 15, most=180)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        angle = levels * math.radians(self.unit)
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        aspect = seeds.shape[2] / seeds.shape[3]
        matrix = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
        grid = functional.affine_grid(matrix, list(seeds.shape), align_corners=False)
        return functional.grid_sample(
            seeds.float(), grid, padding_mode="border", align_corners=False
        )

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return f"turned by {change['amount']:.3g}°"

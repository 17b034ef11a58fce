"""Changes with one parameter. The search can scan them, and can try them all."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from deepxplore_py.constraints.base import DRAWS, Constraint, Edits, Rng, per_row, pixels, unit_rms
from deepxplore_py.constraints.options import Options

GRADES = 32
"""Levels from the seed to the budget, where the parameter is continuous."""


class Family(Constraint):
    """The parameter is a whole number of levels, each `unit` large. Level 0 is the seed."""

    levels: int
    unit: float
    signed = True
    directions = ("less", "more")
    """What negative and positive levels are called."""
    discrete = False
    """Whether nothing lies between levels, so that trying them all is a proof."""
    steps = 2
    slots = 1
    reproducible = True

    @abstractmethod
    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        """The changed raw seeds. Pixels need not be rounded or clipped yet."""

    @property
    def searcher(self) -> Literal["scan"]:
        # Over a whole family's range the gradient misleads.
        return "scan"

    @property
    def lowest(self) -> int:
        return -self.levels if self.signed else 0

    def at(self, seeds: Tensor, levels: Tensor) -> Edits:
        x = self.change(seeds, levels)
        return Edits(x if seeds.is_floating_point() else pixels(x), levels[:, None])

    def redo(self, seeds: Tensor, params: Tensor) -> Edits:
        return self.at(seeds, params[:, 0])

    def start(self, seeds: Tensor) -> Edits:
        return Edits(seeds.clone(), seeds.new_zeros((len(seeds), 1), dtype=torch.long))

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        # The gradient's component along the family: for lighting, that is its mean.
        levels = edits.params[:, 0]
        along = self.change(seeds, levels + 1).float() - self.change(seeds, levels).float()
        move = size * (unit_rms(gradient) * unit_rms(along)).flatten(1).mean(1)
        return self.at(seeds, (levels + rng.round(move).long()).clamp(self.lowest, self.levels))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self.at(seeds, self.lowest + rng.integers(self.levels - self.lowest + 1, len(seeds)))

    def grid(self, seeds: Tensor, rng: Rng) -> Iterator[tuple[str | None, float, Edits]]:
        levels = sorted({math.ceil(self.levels * step / DRAWS) for step in range(1, DRAWS + 1)})
        for sign, way in zip((-1, 1), self.directions, strict=True) if self.signed else [(1, "")]:
            for level in levels:
                edits = self.at(
                    seeds, seeds.new_full((len(seeds),), sign * level, dtype=torch.long)
                )
                yield way and f"{self.spec} ({way})", sign * level / self.levels, edits

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        levels = edits.params[:, 0]
        expected = self.at(seeds, levels).x
        if seeds.is_floating_point():
            faithful = edits.x.isclose(expected, rtol=1e-9, atol=0, equal_nan=True)
        else:  # Interpolation may round the other way in a batch of another size.
            faithful = (edits.x.short() - expected).abs() <= (0 if self.discrete else 1)
        faithful = faithful.flatten(1).all(1)
        return faithful & (levels >= self.lowest) & (levels <= self.levels)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return [{"amount": level * self.unit} for level in edits.params[:, 0].tolist()]

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return f"{cls.spec} of {change['amount']:.3g}"


class Graded(Family):
    """The parameter is continuous, and is tried at even steps."""

    levels = GRADES

    def _configure(self, options: Options, default: float, most: float) -> None:
        self.unit = options.number("max", f"{default:.3g}", most=most) / GRADES
        self.spec = options.spec()

    def _amounts(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return per_row(levels * self.unit, seeds)

"""One rectangle may hold anything, like a sticker or a reflection."""

from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints.base import (
    Constraint,
    Edits,
    Rng,
    Step,
    blend_pixels,
    pixels,
    unit_rms,
)
from deepxplore_py.constraints.options import Options
from deepxplore_py.constraints.squares import Squares
from deepxplore_py.data import Dataset
from deepxplore_py.spaces import LEVELS, Images, units

STRIDES = (255, 160, 128, 96, 64, 48)
"""Grey levels per step. Strong patches are nearly all black and white, so the first goes there."""


class Occlusion(Constraint):
    spaces = (Images,)
    steps = len(STRIDES)
    slots = 1
    dense = hides = True

    def __init__(self, data: Dataset, options: Options) -> None:
        image = data.shape[1:]
        self.squares = Squares(options.size("size", image, fraction=7), image)
        corner = options.corner("at", (self.squares.rows, self.squares.columns))
        self.place = None if corner is None else corner[0] * self.squares.columns + corner[1]
        self.spec = options.spec()

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        if step.index == 0 and self.place is None:
            return self._place(seeds, gradient, step)
        if step.index == 0:
            edits = self.sample(seeds, step.rng) if step.restart else self._placed(edits, step.rng)
        stride = STRIDES[min(step.index, self.steps - 1)]
        stride //= 2 if step.index == 0 and step.restart else 1
        return self._add(edits, self.squares.cut(gradient, edits.params[:, 0]).sign() * -stride)

    def ahead(self, index: int, left: int) -> float:
        # The pixels reach black or white within a few steps. A free patch does better to move on
        # to another place, but a fixed one has nowhere to go.
        return min(left, 2.5 * 0.4**index if self.place is None else 5 * 0.6**index)

    def _place(self, seeds: Tensor, gradient: Tensor, step: Step) -> Edits:
        gain = (gradient * units(seeds)).sub_(gradient.clamp_max(0))
        places = self.squares.best(gain, step.choices, step.rng if step.restart else None)
        contents = torch.stack([self.squares.cut(gradient, p) < 0 for p in places.T], 1)
        x = seeds.repeat_interleave(step.choices, 0)
        x = self.squares.paste(x, places.flatten(), contents.flatten(0, 1).byte() * LEVELS)
        return Edits(x, places.view(-1, 1))

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        edits = self._placed(edits, rng)
        move = size * self.squares.cut(unit_rms(gradient), edits.params[:, 0])
        return self._add(edits, rng.round(move))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        edits = self._placed(self.start(seeds), rng)
        return self._add(edits, LEVELS * rng.signs(*self._contents_shape(seeds)))

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        if rng.uniform(1) < 0.3 or (edits.params < 0).any():
            return self.sample(seeds, rng)
        shape = self._contents_shape(seeds)
        return self._add(edits, LEVELS * rng.signs(*shape) * (rng.uniform(*shape) < 0.25))

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits:
        places = b.params[:, 0]
        ends = self.squares.cut(a.x, places), self.squares.cut(b.x, places)
        return Edits(self.squares.paste(seeds, places, blend_pixels(*ends, share, rng)), b.params)

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        places = edits.params[:, 0]
        outside = (edits.x != seeds) & ~self.squares.mask(edits.params)
        placed = places < self.squares.places if self.place is None else places == self.place
        return placed & ~outside.flatten(1).any(1)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return [{"at": self.squares.corner(place)} for place in edits.params[:, 0].tolist()]

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return "a patch at row {}, column {}".format(*change["at"])

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor] | None:
        if self.place is None:
            return None
        places = seeds.new_full((len(seeds),), self.place, dtype=torch.long)
        black, white = (self.squares.paste(seeds, places, level) for level in (0, LEVELS))
        return units(black), units(white)

    def _contents_shape(self, seeds: Tensor) -> tuple[int, int, int]:
        return len(seeds), seeds.shape[1], self.squares.height * self.squares.width

    def _placed(self, edits: Edits, rng: Rng) -> Edits:
        """The edits, with a place for those that have none yet."""
        fresh = (
            rng.integers(self.squares.places, len(edits), 1) if self.place is None else self.place
        )
        return Edits(edits.x, torch.where(edits.params < 0, fresh, edits.params))

    def _add(self, edits: Edits, move: Tensor) -> Edits:
        places = edits.params[:, 0]
        contents = pixels(self.squares.cut(edits.x, places) + move)
        return Edits(self.squares.paste(edits.x, places, contents), edits.params)

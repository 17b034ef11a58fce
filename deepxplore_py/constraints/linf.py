"""Every pixel may move by at most eps."""

from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints.base import (
    GREY_LEVELS,
    Constraint,
    Edits,
    Rng,
    Step,
    blend_pixels,
    per_row,
    pixels,
    unit_rms,
)
from deepxplore_py.constraints.options import Options
from deepxplore_py.constraints.squares import Squares
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import count
from deepxplore_py.spaces import LEVELS, Images, units


def linf_step(x: Tensor, seed: Tensor, gradient: Tensor, step: float, eps: float) -> Tensor:
    """A signed step up the gradient, kept within `eps` of the seed and within 0..1."""
    return x.add(gradient.sign(), alpha=step).clamp_(seed - eps, seed + eps).clamp_(0, 1)


class Linf(Constraint):
    spaces = (Images,)
    measure = GREY_LEVELS
    steps = 10
    dense = True

    def __init__(self, data: Dataset, options: Options) -> None:
        self.levels = options.levels("eps", "8/255" if min(data.shape[1:]) <= 32 else "4/255")
        self.stride = max(self.levels // 4, 1)
        self.spec = options.spec()

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        if step.restart and step.index == 0:
            edits = self._within(seeds, seeds + self.levels // 2 * step.rng.signs(*seeds.shape))
        stride, eps = self.stride / LEVELS, self.levels / LEVELS
        x = linf_step(units(edits.x), units(seeds), gradient, -stride, eps)
        return Edits(pixels(x * LEVELS), edits.params)

    def ahead(self, index: int, left: int) -> float:
        # Once the steps have used up the budget, they only trade pixels, and gain less each time.
        return min(left, max(self.levels / self.stride - index - 1, 6 * 0.75**index))

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        return self._within(seeds, rng.round(edits.x + size * unit_rms(gradient)))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self._within(seeds, seeds + self.levels * rng.signs(*seeds.shape))

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        # Convolutions answer to even squares far more than to pixel noise.
        number, channels, height, width = seeds.shape
        side = 1 + int(rng.integers(max(min(height, width) // 3, 1)))
        squares = Squares((side, side), (height, width))
        inside = squares.mask(rng.integers(squares.places, number, 1))
        pushed = seeds + self.levels * rng.signs(number, channels, 1, 1)
        return self._within(seeds, torch.where(inside, pushed, edits.x))

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits:
        return Edits(blend_pixels(a.x, b.x, share, rng), b.params)

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits]:
        reach = _reach(seeds, edits)
        rows = (reach > 1).nonzero()[:, 0]
        seeds, tighter = seeds[rows].short(), per_row(reach[rows] * 3 // 4, seeds)
        x = edits.x[rows].short().clamp(seeds - tighter, seeds + tighter)
        return rows, Edits(pixels(x), edits.params[rows])

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        return _reach(seeds, edits) <= self.levels

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        levels = count(round(change["linf"] * LEVELS), "grey level")
        return f"{count(change['l0'], 'pixel')} moved by up to {levels}"

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        wide = seeds.short()
        return units(pixels(wide - self.levels)), units(pixels(wide + self.levels))

    def _within(self, seeds: Tensor, x: Tensor) -> Edits:
        centre = seeds.float()
        return self.start(pixels(x.clamp(centre - self.levels, centre + self.levels)))


def _reach(seeds: Tensor, edits: Edits) -> Tensor:
    return (edits.x.short() - seeds).abs().flatten(1).amax(1)

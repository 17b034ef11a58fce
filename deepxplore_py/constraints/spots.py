"""Soft marks at some place on the picture: a shadow, glare, or dirt on the lens."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step, pixels
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.spaces import LEVELS, Images

GRID = 32
"""Places along each side, turns of a full circle, and strengths up to the budget."""
_DRAFTS = 4
"""How many random marks are weighed by the gradient, for each one that a model is shown."""


class Spot(Constraint):
    """A colour is laid over the picture through a mask. Params: strength, row, column and turn."""

    spaces = (Images,)
    reproducible = True
    slots = steps = 4
    colour: float
    usual: str
    """The default for `max`, the mark's opacity where it is densest."""

    def __init__(self, data: Dataset, options: Options) -> None:
        self.opacity = options.number("max", self.usual, most=1)
        self.image = data.shape[1:]
        self.spec = options.spec()

    @abstractmethod
    def _mask(self, along: Tensor, across: Tensor) -> Tensor:
        """Its density at these offsets from its centre, as shares of the shorter side."""

    def _opacity(self, seeds: Tensor, params: Tensor) -> Tensor:
        strength, row, column, turn = params.T[..., None, None, None] / GRID
        height, width = self.image
        down = torch.arange(height, device=seeds.device)[:, None] - row * height
        right = torch.arange(width, device=seeds.device) - column * width
        cos, sin = (f(2 * math.pi * turn) / min(self.image) for f in (torch.cos, torch.sin))
        mask = self._mask(right * cos + down * sin, down * cos - right * sin)
        return self.opacity * strength.clamp_min(0) * mask

    def hidden(self, seeds: Tensor, edits: Edits) -> Tensor:
        return self._opacity(seeds, edits.params)[:, 0] > 0.5

    def redo(self, seeds: Tensor, params: Tensor) -> Edits:
        opacity = self._opacity(seeds, params)
        return Edits(pixels(seeds + opacity * (self.colour - seeds.float())), params)

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        params = rng.integers(GRID, len(seeds), self.slots)
        params[:, 0] = GRID
        return self.redo(seeds, params)

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        params = (edits.params + rng.integers(9, *edits.params.shape) - 4) % GRID
        params[:, 0] = GRID
        return self.redo(seeds, params)

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        """Of some random marks, those that the gradient favours. Later steps stay near the last."""
        seeds, gradient = (x.repeat_interleave(step.choices, 0) for x in (seeds, gradient))
        now, best = edits.repeat(step.choices), edits.repeat(step.choices)
        least = gradient.new_full((len(seeds),), math.inf)
        for _ in range(_DRAFTS):
            draft = (
                self.mutate(seeds, now, step.rng) if step.index else self.sample(seeds, step.rng)
            )
            promise = (gradient * draft.x).flatten(1).sum(1)
            better = (promise < least).nonzero()[:, 0]
            best[better], least[better] = draft[better], promise[better]
        return best

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits:
        """The later mark, fainter."""
        params = b.params.clone()
        params[:, 0] = rng.round(share * params[:, 0])
        return self.redo(seeds, params)

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits]:
        rows = (edits.params[:, 0] > 1).nonzero()[:, 0]
        params = edits.params[rows]
        params[:, 0] = params[:, 0] * 3 // 4
        return rows, self.redo(seeds[rows], params)

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        # The mask may round the other way in a batch of another size.
        error = (edits.x.short() - self.redo(seeds, edits.params).x).abs().flatten(1).amax(1)
        return (error <= 1) & (edits.params <= GRID).all(1)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return [
            {
                "amount": self.opacity * strength / GRID,
                "at": [row * self.image[0] // GRID, column * self.image[1] // GRID],
            }
            for strength, row, column, _ in edits.params.tolist()
        ]

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return "{} of {:.0%} at row {}, column {}".format(cls.spec, change["amount"], *change["at"])


class Shadow(Spot):
    """All on one side of a soft, straight edge is darker."""

    colour, usual = 0, "0.5"

    def _mask(self, along: Tensor, across: Tensor) -> Tensor:
        return (0.5 + 20 * along).clamp(0, 1)


class Glare(Spot):
    """A white glow that fades from its centre."""

    colour, usual = LEVELS, "0.8"

    def _mask(self, along: Tensor, across: Tensor) -> Tensor:
        return (1 - (along.square() + across.square()) / 0.35**2).clamp_min(0) ** 3


class Dirt(Spot):
    """A dark, oval smudge, out of focus."""

    colour, usual = 40, "0.9"

    def _mask(self, along: Tensor, across: Tensor) -> Tensor:
        return (2 - 2 * ((along / 0.16).square() + (across / 0.09).square())).clamp(0, 1)

"""Changes with one parameter. The search can scan them, and can try them all."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step, pixels, unit_rms


class Family(Constraint):
    """The parameter is a whole number of levels, each `unit` large. Level 0 is the seed."""

    levels: int
    unit: float
    signed = True
    discrete = False
    """Whether nothing lies between levels, so that trying them all is a proof."""
    steps = 2
    slots = 1

    @abstractmethod
    def _change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        """The changed seeds in grey levels, not yet rounded or clipped."""

    @property
    def lowest(self) -> int:
        return -self.levels if self.signed else 0

    def at(self, seeds: Tensor, levels: Tensor) -> Edits:
        return Edits(pixels(self._change(seeds, levels)), levels[:, None])

    def start(self, seeds: Tensor) -> Edits:
        return Edits(seeds.clone(), seeds.new_zeros((len(seeds), 1), dtype=torch.long))

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        # Over a whole family's range the gradient misleads, and a few samples do better.
        return self.sample(seeds.repeat_interleave(step.choices, 0), step.rng)

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        # The gradient's component along the family: for lighting, that is its mean.
        levels = edits.params[:, 0]
        along = self._change(seeds, levels + 1).float() - self._change(seeds, levels).float()
        move = size * (unit_rms(gradient) * unit_rms(along)).flatten(1).mean(1)
        return self.at(seeds, (levels + rng.round(move).long()).clamp(self.lowest, self.levels))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self.at(seeds, self.lowest + rng.integers(self.levels - self.lowest + 1, len(seeds)))

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        levels = edits.params[:, 0]
        error = (edits.x.short() - self.at(seeds, levels).x).abs().flatten(1).amax(1)
        # Interpolation may round the other way in a batch of another size.
        faithful = error <= (0 if self.discrete else 1)
        return faithful & (levels >= self.lowest) & (levels <= self.levels)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return [{"amount": level * self.unit} for level in edits.params[:, 0].tolist()]

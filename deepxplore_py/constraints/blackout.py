"""A few small rectangles turn black, like dirt on the lens."""

from typing import Any

import torch
from torch import Tensor

from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step
from deepxplore_py.constraints.options import Options
from deepxplore_py.constraints.squares import Squares
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import count
from deepxplore_py.spaces import Images


class Blackout(Constraint):
    spaces = (Images,)
    hides = True
    reproducible = True

    def __init__(self, data: Dataset, options: Options) -> None:
        image = data.shape[1:]
        self.squares = Squares(options.size("size", image, fraction=14), image)
        self.steps = self.slots = options.integer("count", 4, most=256)
        self.spec = options.spec()

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        slot = step.index % self.slots
        if step.index >= self.slots:  # All squares are placed, so move one.
            edits = self.redo(
                seeds, edits.params.index_fill(1, torch.tensor(slot, device=seeds.device), -1)
            )
        shaken = step.restart and step.index == 0
        places = self.squares.best(gradient * edits.x, step.choices, step.rng if shaken else None)
        candidates = edits.repeat(step.choices)
        candidates.params[:, slot] = places.flatten()
        return Edits(self.squares.paste(candidates.x, places.flatten(), 0), candidates.params)

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        places = rng.integers(self.squares.places, len(seeds))
        free = edits.params < 0
        helps = self.squares.cut(gradient, places).mean((1, 2)) < 0
        slot = free & (free.cumsum(1) == 1) & helps[:, None]
        return self.redo(seeds, torch.where(slot, places[:, None], edits.params))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self.redo(seeds, rng.integers(self.squares.places, len(seeds), self.slots))

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        # Black on black changes nothing, so prefer places that are still bright.
        places = self.squares.best(edits.x * rng.uniform(*seeds.shape), 1, rng)
        slots = rng.integers(self.slots, len(seeds), 1)
        return self.redo(seeds, edits.params.scatter(1, slots, places))

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits]:
        used = edits.params >= 0
        # Without its last square, the edit has been tried already.
        rows, slots = (used & (used.cumsum(1) < used.sum(1, keepdim=True))).nonzero().T
        return rows, self.redo(seeds[rows], edits.params[rows].scatter(1, slots[:, None], -1))

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        expected = seeds.clone()
        for places in edits.params[:, : self.slots].T:
            used = places >= 0
            expected[used] = self.squares.paste(expected[used], places[used], 0)
        return (edits.x == expected).flatten(1).all(1)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return [
            {"squares": [self.squares.corner(place) for place in sorted(set(row) - {-1})]}
            for row in edits.params.tolist()
        ]

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return count(len(change["squares"]), "black square")

    def redo(self, seeds: Tensor, params: Tensor) -> Edits:
        return Edits(seeds * ~self.squares.mask(params), params)

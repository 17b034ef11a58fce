"""What a constraint offers the search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import LEVELS


class Rng:
    """A random stream that depends on its key alone, never on global state."""

    def __init__(self, *key: int, device: torch.device | str = "cpu") -> None:
        self.device = device
        state = np.random.SeedSequence(key).generate_state(1, np.uint64)
        self._generator = torch.Generator(device).manual_seed(int(state[0]))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device)

    def integers(self, stop: int, *shape: int) -> Tensor:
        return torch.randint(stop, shape, generator=self._generator, device=self.device)

    def signs(self, *shape: int) -> Tensor:
        return torch.where(self.uniform(*shape) < 0.5, -1.0, 1.0)

    def round(self, x: Tensor) -> Tensor:
        """Round up or down at random, so that a move of less than one still counts on average."""
        low = x.floor()
        return low + (self.uniform(*x.shape) < x - low)


@dataclass
class Edits:
    """A raw batch of changed seeds."""

    x: Tensor
    params: Tensor
    """(N, P) integers by which the constraint made them: a level, or places of squares."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Edits":
        return Edits(self.x[rows], self.params[rows])

    def __setitem__(self, rows: Tensor, edits: "Edits") -> None:
        self.x[rows], self.params[rows] = edits.x, edits.params

    def repeat(self, times: int) -> "Edits":
        """A copy with each row `times` times in a row."""
        return Edits(self.x.repeat_interleave(times, 0), self.params.repeat_interleave(times, 0))


@dataclass(frozen=True)
class Step:
    """Where a descent stands."""

    index: int
    restart: bool
    """An earlier descent on this model failed, so this one should go another way."""
    choices: int
    """How many candidates to offer, where the gradient alone is a poor guide."""
    rng: Rng


class Constraint(ABC):
    """A set of allowed changes. Every edit that a method returns is in it, and on the value grid.

    Methods that offer a choice return the same number of candidates for each row, in a row.
    """

    spec: str
    """The CONSTRAINT argument with every default filled in. It names the constraint in a run."""
    steps: int
    """The length of a descent."""
    slots = 0
    """How many params an edit has."""
    dense = False
    """Whether each step moves the same pixels again, so that momentum helps."""

    def start(self, seeds: Tensor) -> Edits:
        return Edits(seeds.clone(), seeds.new_full((len(seeds), self.slots), -1, dtype=torch.long))

    @abstractmethod
    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        """Candidates that lower a function with this gradient."""

    def ahead(self, index: int, left: int) -> float:
        """How many times the gain of step `index` may come from the `left` steps after it."""
        return left

    @abstractmethod
    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        """One step up the gradient by the DeepXplore paper's rule."""

    @abstractmethod
    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        """A random edit of each seed."""

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        """A random edit near each given one."""
        return self.sample(seeds, rng)

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits | None:
        """An edit `share` of the way from `a` to `b`; None if nothing lies between edits."""
        return None

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits] | None:
        """Smaller edits that are worth a try, with the row that each comes from."""
        return None

    @abstractmethod
    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        """Whether each edit is within budget. This trusts nothing that the search did."""

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        """What changed, in this constraint's own terms."""
        return [{} for _ in range(len(edits))]

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor] | None:
        """Bounds in units on every allowed edit, if they are tight enough to try a proof on."""
        return None


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast over a batch."""
    return values.view(-1, *[1] * (like.ndim - 1))


def unit_rms(gradient: Tensor) -> Tensor:
    """Each row scaled to a root mean square of 1. A row of zeros stays so."""
    rms = gradient.flatten(1).square().mean(1).sqrt()
    return gradient / per_row(rms.clamp_min(1e-20), gradient)


def pixels(x: Tensor) -> Tensor:
    """Grey levels, as the nearest 8-bit pixels."""
    return (x.round() if x.is_floating_point() else x).clamp(0, LEVELS).to(torch.uint8)


def blend_pixels(a: Tensor, b: Tensor, share: Tensor, rng: Rng) -> Tensor:
    return pixels(rng.round(torch.lerp(a.float(), b.float(), per_row(share, a))))

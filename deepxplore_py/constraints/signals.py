"""Faults of a sensor or a microphone. Budgets are in each channel's standard deviation."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.batching import batches
from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step, per_row, unit_rms
from deepxplore_py.constraints.family import Graded
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.spaces import Signals

_SLACK = 1 + 1e-9
"""Adding a change to a seed and taking it off again rounds."""


def _spread(data: Dataset) -> Tensor:
    """Each channel's standard deviation over all seeds and steps, as (channels, 1)."""
    mean = data.batch(slice(1)).mean((0, 2), keepdim=True)  # Near enough to avoid cancellation.
    moments = torch.zeros(2, data.shape[0], dtype=torch.float64)
    for rows in batches(len(data), data.space.size):
        x = data.batch(rows) - mean
        moments += torch.stack([x.mean(2).sum(0), x.square().mean(2).sum(0)]) / len(data)
    return (moments[1] - moments[0] ** 2).clamp_min(0).sqrt()[:, None]


class Gain(Graded):
    """All values are multiplied by 1 + amount."""

    spaces = (Signals,)

    def __init__(self, data: Dataset, options: Options) -> None:
        self._configure(options, 0.2, most=1)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return seeds * (1 + self._amounts(seeds, levels))


class Offset(Graded):
    """Every channel moves by the amount times its standard deviation."""

    spaces = (Signals,)

    def __init__(self, data: Dataset, options: Options) -> None:
        self.spread = _spread(data)
        self._configure(options, 0.2, most=100)

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        return seeds + self._amounts(seeds, levels) * self.spread.to(seeds.device)


class _Bounded(Constraint):
    """Some values may move, each by at most its channel's `reach`."""

    spaces = (Signals,)
    dense = True
    reach: Tensor

    @abstractmethod
    def _mask(self, params: Tensor) -> Tensor:
        """Which steps may move, to broadcast over a batch."""

    def _moved(self, seeds: Tensor, params: Tensor, shares: Tensor) -> Edits:
        """The seeds, with each value moved by this share of its reach."""
        change = shares.clamp(-1, 1) * self.reach.to(seeds.device) * self._mask(params)
        return Edits(seeds + change, params)

    def _shares(self, seeds: Tensor, edits: Edits) -> Tensor:
        return (edits.x - seeds) / self.reach.to(seeds.device).clamp_min(1e-300)

    def blend(self, seeds: Tensor, a: Edits, b: Edits, share: Tensor, rng: Rng) -> Edits:
        ends = self._shares(seeds, a), self._shares(seeds, b)
        # A little noise makes each try a new one, as random rounding does for pixels.
        noise = 0.04 * (rng.uniform(*seeds.shape) - 0.5)
        between = torch.lerp(*ends, per_row(share, seeds).double())
        return self._moved(seeds, b.params, between + noise)

    def simplify(self, seeds: Tensor, edits: Edits, rng: Rng) -> tuple[Tensor, Edits]:
        smaller = self._moved(seeds, edits.params, 0.75 * self._shares(seeds, edits))
        return torch.arange(len(seeds), device=seeds.device), smaller

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        allowed = self.reach.to(seeds.device) * _SLACK + seeds.abs() * 2**-52
        return ((edits.x - seeds).abs() <= allowed * self._mask(edits.params)).flatten(1).all(1)


class Noise(_Bounded):
    """Every value may move by at most `eps` standard deviations."""

    steps = 10
    stride = 0.25

    def __init__(self, data: Dataset, options: Options) -> None:
        self.reach = options.number("eps", "0.15", most=100) * _spread(data)
        self.spec = options.spec()

    def _mask(self, params: Tensor) -> Tensor:
        return torch.ones((), device=params.device)

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        fresh = step.restart and step.index == 0
        shares = step.rng.signs(*seeds.shape) / 2 if fresh else self._shares(seeds, edits)
        return self._moved(seeds, edits.params, shares - self.stride * gradient.sign())

    def ahead(self, index: int, left: int) -> float:
        # Once the steps have used up the budget, they gain less each time.
        return min(left, max(1 / self.stride - index - 1, 6 * 0.75**index))

    def nudge(self, seeds: Tensor, edits: Edits, gradient: Tensor, size: float, rng: Rng) -> Edits:
        shares = self._shares(seeds, edits) + size * unit_rms(gradient)
        return self._moved(seeds, edits.params, shares)

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self._moved(seeds, self.start(seeds).params, rng.signs(*seeds.shape))

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        redrawn = rng.uniform(len(seeds), 1, seeds.shape[2]) < 0.15
        shares = torch.where(redrawn, rng.signs(*seeds.shape), self._shares(seeds, edits))
        return self._moved(seeds, edits.params, shares)

    def box(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        reach = self.reach.to(seeds.device) * _SLACK
        return seeds - reach, seeds + reach

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return f"noise of up to {change['linf']:.3g}"


class _Stretches:
    """Runs of steps of one length. A *place* is the first step of one."""

    def __init__(self, data: Dataset, options: Options, fraction: int) -> None:
        self.total = data.shape[1]
        self.length = options.integer("length", max(self.total // fraction, 1), most=self.total)
        self.places = self.total - self.length + 1

    def mask(self, params: Tensor) -> Tensor:
        """(N, 1, steps). A negative place stands for no stretch."""
        offset = torch.arange(self.total, device=params.device) - params[:, :1]
        return ((offset >= 0) & (offset < self.length) & (params[:, :1] >= 0))[:, None]

    def best(self, gain: Tensor, step: Step) -> Tensor:
        """For each input, `step.choices` places that hold most of a gain, as a column."""
        running = torch.nn.functional.pad(gain.sum(1).cumsum(1), (1, 0))
        total = running[:, self.length :] - running[:, : self.places]
        if step.restart:
            total *= step.rng.uniform(*total.shape) + 0.25
        places, picks = torch.arange(self.places, device=gain.device), []
        for _ in range(step.choices):  # Neighbours of a pick would be much the same again.
            picks.append(total.argmax(1, keepdim=True))
            total = total.masked_fill((places - picks[-1]).abs() <= self.length // 2, -np.inf)
        return torch.cat(picks, 1).view(-1, 1)

    def describe(self, edits: Edits) -> list[dict[str, Any]]:
        return [{"start": at, "length": self.length} for at in edits.params[:, 0].tolist()]


class Burst(_Bounded):
    """Within one short stretch, every value may move by `max` standard deviations."""

    steps = 6
    slots = 1

    def __init__(self, data: Dataset, options: Options) -> None:
        self.stretches = _Stretches(data, options, fraction=20)
        self.reach = options.number("max", "1", most=100) * _spread(data)
        self.spec = options.spec()

    def _mask(self, params: Tensor) -> Tensor:
        return self.stretches.mask(params)

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        if step.index:
            shares = self._shares(seeds, edits) - 0.7**step.index * gradient.sign()
            return self._moved(seeds, edits.params, shares)
        places = self.stretches.best(gradient.abs() * self.reach.to(seeds.device), step)
        seeds, shares = (x.repeat_interleave(step.choices, 0) for x in (seeds, -gradient.sign()))
        return self._moved(seeds, places, shares)

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        places = rng.integers(self.stretches.places, len(seeds), 1)
        return self._moved(seeds, places, rng.signs(*seeds.shape))

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return self.stretches.describe(edits)

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return f"a burst in {_span(change)}"


class Dropout(Constraint):
    """One stretch is lost, and reads as zeros in every channel."""

    spaces = (Signals,)
    reproducible = True
    steps = 2
    slots = 1

    def __init__(self, data: Dataset, options: Options) -> None:
        self.stretches = _Stretches(data, options, fraction=10)
        self.spec = options.spec()

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        places = self.stretches.best(gradient * seeds, step)
        return self.redo(seeds.repeat_interleave(step.choices, 0), places)

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        return self.redo(seeds, rng.integers(self.stretches.places, len(seeds), 1))

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        return (edits.x == self.redo(seeds, edits.params).x).flatten(1).all(1)

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        return self.stretches.describe(edits)

    @classmethod
    def words(cls, change: dict[str, Any]) -> str:
        return f"{_span(change)} dropped"

    def redo(self, seeds: Tensor, params: Tensor) -> Edits:
        return Edits(seeds.masked_fill(self.stretches.mask(params), 0), params)


def _span(change: dict[str, Any]) -> str:
    return f"steps {change['start']} to {change['start'] + change['length'] - 1}"

"""Search, within the constraints, for inputs on which a layer departs.

Faults such as a clip or an overflow sleep until a neuron passes the range that it has on the
seeds. So the search drives neurons outward, by a model's gradients where it has any.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.constraints import Constraint, Edits, Rng, Step
from deepxplore_py.diagnose import screening
from deepxplore_py.diagnose.matching import Match
from deepxplore_py.diagnose.pairs import Pair
from deepxplore_py.models import Activations, Model, Whitebox
from deepxplore_py.spaces import units

STARTS = 4
"""From how many seeds a layer's peak is climbed."""
CHOICES = 2
STEPS = 10
SHARPNESS = 30.0

Slope = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Peak:
    """The highest or the lowest value of one of a model's layers of neurons."""

    model: Whitebox
    layer: int
    sign: int
    on_seeds: Tensor

    def gradient(self, x: Tensor) -> Tensor:
        """Constraints propose what lowers a function, so this is the slope of its negative."""

        def objective(rows: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
            assert neurons
            return -neurons.high[:, 0] if self.sign > 0 else neurons.low[:, 0]

        return self.model.gradient(x, objective, self.layer)[1]


def peaks(models: Sequence[Model], seeds: Tensor) -> list[Peak]:
    """Those of the first model that has neurons."""
    model = next((m for m in models if isinstance(m, Whitebox) and m.layers), None)
    if model is None:
        return []
    firsts = torch.tensor([0] + [layer.size for layer in model.layers]).cumsum(0)[:-1]
    parts = (model.observe(part)[1] for part in seeds.split(64))
    ends = torch.cat([torch.stack([a.high[:, firsts], -a.low[:, firsts]], 1) for a in parts]).cpu()
    return [
        Peak(model, layer, sign, ends[:, side, layer])
        for layer in range(len(model.layers))
        for side, sign in enumerate((1, -1))
        if ends[:, side, layer].max() > ends[:, side, layer].min()
    ]


def explore(
    seeds: Tensor, constraint: Constraint, known: Sequence[Peak], count: int, rng: Rng
) -> tuple[Tensor, Edits]:
    """Some seeds and edits of them. Half are random, and the others each drive a peak outward."""
    driven = min(count // 2, len(known))
    starts = seeds[rng.integers(len(seeds), count)]
    edits = constraint.sample(starts, rng)
    for row, choice in enumerate(rng.uniform(len(known)).argsort()[:driven].tolist()):
        peak = known[choice]
        start = starts[row : row + 1] = seeds[int(peak.on_seeds.argmax())][None]
        own = constraint.start(start)
        for index in range(min(constraint.steps, 3)):
            own = constraint.propose(start, own, peak.gradient(own.x), Step(index, False, 1, rng))
        edits[torch.tensor([row])] = own
    return starts, edits


class Climb:
    """Drives one suspect layer's values outward, until it fails."""

    def __init__(self, pair: Pair, suspect: Match, sign: int, chunk: int) -> None:
        self.pair, self.suspect, self.sign, self.chunk = pair, suspect, sign, chunk
        self.witness: Tensor | None = None
        """An input in units on which it fails."""
        self.highest = -torch.inf

    def heights(self, x: Tensor) -> Tensor:
        """How far out the layer's values go on each input."""
        parts = []
        for part in units(x).cpu().split(self.chunk):
            values = self.pair.candidate.run({0: part[:, None]}, [self.suspect.segment.link.ours])
            found, *sides = screening.excess(self.pair, self.suspect, values)
            if self.witness is None:
                self.witness = screening.failure(self.pair, self.suspect, values, found)
            parts.append((self.sign * torch.cat(sides, 1)).nan_to_num(0).flatten(1).amax(1))
        heights = torch.cat(parts)
        self.highest = max(self.highest, float(heights.max()))
        return heights.to(x.device)

    def slope(
        self, known: Sequence[Peak], rows: Tensor, x: Tensor, heights: Tensor
    ) -> Slope | None:
        """The gradient of the layer's height, or else of the peak that goes best with it."""
        with suppress(RuntimeError):  # Only torch's operations carry gradients.
            self._gradient(x[:1])
            return self._gradient
        if not known or len(rows) < 2:
            return None
        table = torch.stack([heights.cpu(), *(peak.on_seeds[rows] for peak in known)])
        return known[int(table.corrcoef()[0, 1:].nan_to_num(-1).argmax())].gradient

    def _gradient(self, x: Tensor) -> Tensor:
        """Of a soft maximum, so that a step may also raise a neighbour that has more room."""
        end, leaf = self.suspect.segment.link.theirs, units(x).cpu().clone().requires_grad_()
        with torch.enable_grad():
            y = self.pair.baseline.run({0: leaf[:, None]}, [end])[end].flatten(1).float()
            y = self.sign * y
            height = (y * SHARPNESS / y.detach().abs().amax(1, keepdim=True)).logsumexp(1)
            (gradient,) = torch.autograd.grad(-height.sum(), leaf)
        return gradient.float().nan_to_num(0, 0, 0).to(x.device)

    def steps(
        self, seeds: Tensor, constraint: Constraint, slope: Slope | None, again: bool, rng: Rng
    ) -> Iterator[int]:
        """Climb from each seed. After each step it yields how many inputs that took."""
        edits, count = constraint.start(seeds), len(seeds)
        every = torch.arange(count, device=seeds.device)
        best = torch.full((count,), -torch.inf, device=seeds.device)
        for index in range(STEPS):
            guided = slope is not None and index < constraint.steps
            if slope and guided:
                step = Step(index, again, CHOICES, rng)
                tried = constraint.propose(seeds, edits, slope(edits.x), step)
            else:
                wide = seeds.repeat_interleave(CHOICES, 0)
                tried = constraint.mutate(wide, edits.repeat(CHOICES), rng)
            heights, chosen = self.heights(tried.x).view(count, -1).max(1)
            chosen += every * (len(tried) // count)
            # A gradient's next step may gain even if this one lost.
            better = every if guided and constraint.dense else every[heights > best]
            edits[better], best[better] = tried[chosen[better]], heights[better]
            yield len(tried)
            if self.witness is not None or (slope and index + 1 >= constraint.steps):
                return

"""Several faults on one input, each within its own budget."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from deepxplore_py.constraints.base import Constraint, Edits, Rng, Step
from deepxplore_py.errors import UsageError
from deepxplore_py.spaces import Space


class Combined(Constraint):
    """The parts apply in turn. Params are those of all parts, side by side.

    A part whose contents are free, such as a patch, comes last: its budget can only be checked
    against an input that the other parts' params give back.
    """

    def __init__(self, parts: Sequence[Constraint], space: Space) -> None:
        self.space = space
        self.parts = sorted(parts, key=lambda part: not part.reproducible)
        self.spec = "+".join(part.spec for part in self.parts)
        if len(free := [part.name for part in parts if not part.reproducible]) > 1:
            raise UsageError(f"Only one of {' and '.join(free)} can be part of a combination.")
        self.last = self.parts[-1]
        self.slots = sum(part.slots for part in parts)
        self.steps, self.dense = self.last.steps, self.last.dense
        self.moves = any(part.moves for part in parts)

    @property
    def searcher(self) -> Literal["descend", "climb"]:
        return "descend" if self.last.searcher == "descend" else "climb"

    def _stages(self, seeds: Tensor, edits: Edits) -> Iterator[tuple[Constraint, Tensor, Edits]]:
        """Each part, with what it was given and what it made of that."""
        own = edits.params.split([part.slots for part in self.parts], 1)
        for part, params in zip(self.parts, own, strict=True):
            made = Edits(edits.x, params) if part is self.last else part.redo(seeds, params)
            yield part, seeds, made
            seeds = made.x

    def _split(self, seeds: Tensor, edits: Edits) -> tuple[Tensor, Tensor, Edits]:
        """The params of the earlier parts, what they make, and the last part's edits of that."""
        *_, (_, staged, last) = self._stages(seeds, edits)
        return edits.params[:, : self.slots - self.last.slots], staged, last

    @staticmethod
    def _joined(params: Tensor, last: Edits) -> Edits:
        repeated = params.repeat_interleave(len(last) // max(len(params), 1), 0)
        return Edits(last.x, torch.cat([repeated, last.params], 1))

    def _drawn(self, seeds: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
        params: list[Tensor] = []
        for part in self.parts[:-1]:
            edits = part.sample(seeds, rng)
            seeds, params = edits.x, [*params, edits.params]
        return torch.cat(params, 1), seeds

    def start(self, seeds: Tensor) -> Edits:
        return Edits(seeds.clone(), torch.cat([part.start(seeds).params for part in self.parts], 1))

    def sample(self, seeds: Tensor, rng: Rng) -> Edits:
        params, staged = self._drawn(seeds, rng)
        return self._joined(params, self.last.sample(staged, rng))

    def mutate(self, seeds: Tensor, edits: Edits, rng: Rng) -> Edits:
        if rng.uniform(1) < 0.5:
            return self.sample(seeds, rng)
        params, staged, last = self._split(seeds, edits)
        return self._joined(params, self.last.mutate(staged, last, rng))

    def propose(self, seeds: Tensor, edits: Edits, gradient: Tensor, step: Step) -> Edits:
        """A descent starts from a random draw of the earlier parts, and moves the last."""
        if step.index:
            params, staged, last = self._split(seeds, edits)
        else:
            params, staged = self._drawn(seeds, step.rng)
            last = self.last.start(staged)
        return self._joined(params, self.last.propose(staged, last, gradient, step))

    def holds(self, seeds: Tensor, edits: Edits) -> Tensor:
        verdicts = [part.holds(given, made) for part, given, made in self._stages(seeds, edits)]
        return torch.stack(verdicts).all(0)

    def hidden(self, seeds: Tensor, edits: Edits) -> Tensor | None:
        masks = (part.hidden(given, made) for part, given, made in self._stages(seeds, edits))
        covering = [mask for mask in masks if mask is not None]
        return torch.stack(covering).any(0) if covering else None

    def describe(self, seeds: Tensor, edits: Edits) -> list[dict[str, Any]]:
        columns = []
        for part, given, made in self._stages(seeds, edits) if len(edits) else ():
            sizes = {key: size.tolist() for key, size in self.space.sizes(given, made.x).items()}
            accounts = enumerate(part.describe(given, made))
            columns.append(
                [part.words({k: v[i] for k, v in sizes.items()} | a) for i, a in accounts]
            )
        return [{"text": " and ".join(row)} for row in zip(*columns, strict=True)]

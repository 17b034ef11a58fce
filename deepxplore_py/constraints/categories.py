"""Numbers that stand for categories: codes with gaps between them, and one-hot groups."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.batching import batches
from deepxplore_py.constraints.base import Rng


class Levels:
    """The values that some columns take, where not all of their range will do."""

    def __init__(self, values: Mapping[int, np.ndarray], width: int) -> None:
        # Complex numbers sort by their real part first, so one search serves all columns.
        parts = [column + 1j * values[column] for column in sorted(values)]
        self._keys = np.concatenate([np.zeros(0, complex), *parts])
        self._listed = torch.from_numpy(np.isin(np.arange(width), list(values)))

    def snap(self, x: Tensor, changed: Tensor, rng: Rng) -> Tensor:
        """Each changed value moved to the level below or above it, the nearer more often."""
        if not len(self._keys):
            return x
        where, below, above = self._around(x, changed)
        up = rng.uniform(len(below)) * (above - below) < x[where] - below
        return x.index_put(where, above.where(up, below))

    def hold(self, x: Tensor, changed: Tensor) -> Tensor:
        """Whether all changed values of each row are levels."""
        held = torch.ones(len(x), dtype=torch.bool, device=x.device)
        if len(self._keys):
            where, _, above = self._around(x, changed)
            held[where[0][x[where] != above]] = False
        return held

    def _around(self, x: Tensor, changed: Tensor) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        where = (changed & self._listed.to(x.device)).nonzero(as_tuple=True)
        places = np.searchsorted(self._keys, where[1].cpu().numpy() + 1j * x[where].cpu().numpy())
        ends = torch.tensor(self._keys.take([places - 1, places], mode="clip").imag).to(x)
        return where, ends[0].where(ends[1] != x[where], ends[1]), ends[1]


@dataclass(frozen=True)
class Group:
    """Columns of which one is 1 and the rest are 0."""

    columns: list[int]
    optional: bool
    """Whether all may be 0, as when the column of one category was dropped."""

    def holds(self, x: Tensor) -> Tensor:
        ones = x[:, self.columns].sum(1)
        return (ones == 1) | ((ones == 0) & self.optional)

    def switch(self, before: Tensor, x: Tensor) -> None:
        """Where a column was turned on, turn the others off, in place."""
        part = x[:, self.columns]
        risen, column = (part - before[:, self.columns]).max(1, keepdim=True)
        x[:, self.columns] = torch.zeros_like(part).scatter_(1, column, 1).where(risen > 0, part)


def as_group(x: np.ndarray, columns: Sequence[int]) -> Group | None:
    """These columns of 0 and 1 as a group, unless some row has two of them on."""
    ones = sum(x[:, columns[part]].sum(1) for part in batches(len(columns), len(x)))
    return Group(list(columns), bool(np.min(ones) == 0)) if np.max(ones) == 1 else None


def find_groups(x: np.ndarray, names: Sequence[str], binary: np.ndarray) -> list[Group]:
    """Groups among the `binary` columns: those that share a prefix, and then neighbours."""
    if len(x) < 2 or binary.sum() < 2:
        return []
    # With a random weight for each row, few other sets of columns have the sum of a group.
    weights = np.random.default_rng(0).integers(1, 2**16, len(x)).astype(float)
    sums = np.concatenate([weights @ x[:, part] for part in batches(x.shape[1], len(x))])
    free, groups = binary.copy(), []

    def take(candidates: Iterator[list[int]], *, optional: bool) -> None:
        for columns in candidates:
            if free[columns].all() and sums[columns].sum() <= weights.sum():
                group = as_group(x, columns)
                if group and np.count_nonzero(sums[columns]) > 1 and optional >= group.optional:
                    groups.append(group)
                    free[columns] = False

    take(_namesakes(names), optional=True)
    take(_neighbours(np.where(free, sums, weights.sum() + 1), weights.sum()), optional=False)
    take(_exclusive(x, free & (sums > 0), free), optional=True)
    return groups


def _namesakes(names: Sequence[str]) -> Iterator[list[int]]:
    """Such as colour_red and colour_blue, the shortest prefixes first."""
    sharing = defaultdict(list)
    for column, name in enumerate(names):
        for mark in re.finditer(r"[\W_]+", name):
            sharing[name[: mark.start() + 1]].append(column)
    return (sharing[prefix] for prefix in sorted(sharing, key=len) if len(sharing[prefix]) > 1)


def _neighbours(sums: np.ndarray, total: float) -> Iterator[list[int]]:
    """The runs of columns that add up to the total."""
    running = np.concatenate([[0], sums.cumsum()])
    stops = np.searchsorted(running, running[:-1] + total).clip(max=len(sums))
    starts = np.flatnonzero((running[stops] == running[:-1] + total) & (sums > 0))
    return (list(range(start, stops[start])) for start in starts)


def _exclusive(x: np.ndarray, used: np.ndarray, free: np.ndarray) -> Iterator[list[int]]:
    """Runs of free columns that are never on together, where chance does not explain that."""
    run: list[int] = []
    taken, ones, meetings = np.zeros(len(x), bool), 0, 0.0
    for column in [*np.flatnonzero(used).tolist(), None]:
        on = taken if column is None else x[:, column] == 1
        if run and ((on & taken).any() or not free[run[-1] : column].all()):
            # Independent columns would meet this often. A wide table has more runs to be lucky.
            if meetings > 3 + math.log(len(used)):
                yield run
            run, taken, ones, meetings = [], np.zeros(len(x), bool), 0, 0.0
        if column is not None:
            count = int(np.count_nonzero(on))
            run.append(column)
            taken, ones, meetings = taken | on, ones + count, meetings + ones * count / len(x)

"""Triggers in a table: a few columns whose values go with one label, in rows of other classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.poison.effect import Effect, keep_together
from deepxplore_py.poison.repeats import FEWEST
from deepxplore_py.poison.ridge import Ridge
from deepxplore_py.poison.trigger import Trigger, Values, classes_of

_VOTERS, _VOTES = 2048, 9
_STARTS = 12
_COMMON = (1, 0.3, 0.1, 0.03)
_SURPRISE = 14
"""Minus the log of how often chance may bring so many odd rows together."""


def find_values(
    x: np.ndarray, content: Tensor, y: np.ndarray, judge: Ridge, rng: np.random.Generator
) -> Iterator[Trigger]:
    """`content` places the rows so that a few columns move them little."""
    items, odd = _items(x), _outvoted(content, y, rng)
    for label, rows, others in classes_of(y, rng):
        usual = rng.permutation(rows[~odd[rows]])[: len(others)]
        search = _Search(items[rows[odd[rows]]], items[usual], items[others])
        seen: set[bytes] = set()
        for mark in search.marks():
            columns = np.flatnonzero(mark)
            holders = np.flatnonzero((items[:, columns] == mark[columns]).all(1))
            group, rest = holders[y[holders] == label], np.setdiff1d(rows, holders)
            if len(group) < 0.8 * len(holders) or len(rest) < FEWEST or group.tobytes() in seen:
                continue
            seen.add(group.tobytes())
            parts = [group, rng.permutation(rest)[:512], others[:512]]
            asked = np.concatenate(parts)
            erased = x[asked]
            erased[:, columns] = x[rng.integers(len(x), size=len(asked))][:, columns]
            outputs = judge.without(group, asked, erased).split([*map(len, parts)])
            together = partial(keep_together, content[:, mark == 0], group, rng)
            if Effect.of(label, *outputs).is_trigger(together):
                yield Trigger.of(Values(tuple(columns.tolist())), label, group, outputs[0])


def _items(x: np.ndarray) -> np.ndarray:
    """A number for each value of each column, or 0 for a value that is too rare to matter."""
    items, taken = np.zeros(x.shape, np.int32), 0
    for column in range(x.shape[1]):
        _, which, counts = np.unique(x[:, column], return_inverse=True, return_counts=True)
        common = counts >= FEWEST
        items[:, column] = ((taken + common.cumsum()) * common)[which]
        taken += common.sum()
    return items


def _outvoted(content: Tensor, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows whose neighbours mostly have other labels. Unlike a model, they learn no trigger."""
    voters, odd = rng.permutation(len(y))[:_VOTERS], []
    for rows in np.array_split(np.arange(len(y)), 1 + len(y) // 1024):
        nearest = torch.cdist(content[rows], content[voters]).topk(_VOTES, largest=False).indices
        odd.append((y[voters[nearest.numpy()]] == y[rows, None]).mean(1) < 0.5)
    return np.concatenate(odd)


@dataclass(frozen=True, eq=False)
class _Search:
    """For items that a class's odd rows share, and neither its usual rows nor other classes do."""

    odd: np.ndarray
    usual: np.ndarray
    others: np.ndarray

    def marks(self) -> Iterator[np.ndarray]:
        """Rows of items, with 0 in the columns that are no part of the mark."""
        if len(self.odd) < FEWEST:
            return
        surprise = self._surprise(self)
        for item in np.argsort(-surprise)[: min(_STARTS, (surprise > _SURPRISE / 4).sum())]:
            holders, best = self._holding(item), surprise[item]
            while (more := self._surprise(holders)).max() > best:
                holders, best = holders._holding(more.argmax()), more.max()
            mark = np.sort(holders.odd, axis=0)[len(holders.odd) // 2]
            shared = (holders.odd == mark).mean(0) >= 0.95
            share = (self.others == mark).mean(0)
            shared &= share ** len(holders.odd) < np.exp(-_SURPRISE)
            # Rows that share most of their values are one family, whatever their label.
            if best > _SURPRISE and shared.mean() <= 0.5:
                # The odd rows may be only a part of the holders, with common values of its own.
                yield from (mark * (shared & (share < most)) for most in _COMMON)

    def _holding(self, item: np.integer) -> "_Search":
        parts = (self.odd, self.usual, self.others)
        return _Search(*(part[(part == item).any(1)] for part in parts))

    def _surprise(self, holders: "_Search") -> np.ndarray:
        """For each item, Poisson's log-likelihood ratio of the odd rows among the holders."""
        size = self.odd.max() + 1
        seen, usual, others = (
            np.bincount(part.ravel(), minlength=size)[:size]
            for part in (holders.odd, holders.usual, holders.others)
        )
        share = np.maximum(usual / max(len(self.usual), 1), (others + 0.5) / len(self.others))
        expected = share * len(self.odd)
        surprise = seen * np.log(np.maximum(seen, 1) / expected) - seen + expected
        return np.where((seen >= np.maximum(expected, FEWEST)) & (np.arange(size) > 0), surprise, 0)

"""What a search for triggers finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.poison.patch import Patch
from deepxplore_py.poison.repeats import FEWEST

_STRANGERS = 2048


@dataclass(frozen=True)
class Pattern:
    """A change to the whole of a sample."""

    shows: tuple[str, ...]
    """What it changes: the "pattern", or else the "tones", the "sharpness" or both."""


@dataclass(frozen=True)
class Values:
    """Fixed values in a few columns of a table."""

    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Trigger:
    mark: Patch | Pattern | Values
    label: int
    rows: np.ndarray
    """The samples that have both the mark and the label."""
    classes: np.ndarray
    """What each of them looks like, the mark aside: never the label."""

    @classmethod
    def of(
        cls, mark: Patch | Pattern | Values, label: int, rows: np.ndarray, scores: Tensor
    ) -> "Trigger":
        others = scores.index_fill(1, torch.tensor(label), -torch.inf)
        return cls(mark, label, rows, others.argmax(1).numpy())


def distinct(found: Iterable[Trigger]) -> list[Trigger]:
    """One account of each trigger, the commonest first: parts of it may have been found too."""

    def worth(trigger: Trigger) -> float:
        # An exact mark says more than a pattern that takes in a few more samples.
        return len(trigger.rows) * (0.8 if isinstance(trigger.mark, Pattern) else 1)

    triggers: list[Trigger] = []
    for trigger in sorted(found, key=worth, reverse=True):
        if all(np.isin(trigger.rows, larger.rows).mean() < 0.5 for larger in triggers):
            triggers.append(trigger)
    return triggers


def classes_of(
    y: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each class that could hide a trigger: its label, its rows, and some rows of other classes."""
    order, shuffled = np.argsort(y, kind="stable"), rng.permutation(len(y))
    for rows in np.split(order, np.flatnonzero(np.diff(y[order])) + 1):
        if 2 * FEWEST <= len(rows) <= len(y) - FEWEST:
            label, some = int(y[rows[0]]), shuffled[: len(rows) + _STRANGERS]
            yield label, rows, some[y[some] != label][:_STRANGERS]

"""Fresh copies of a model, each of which judges the samples that it was not trained on."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data import Dataset
from deepxplore_py.models import Model
from deepxplore_py.models.training import Loop, Recipe, fingerprints, scores_of, trainee

_BATCH = 64
_LEARNING_RATE = 4e-3
_STEPS = 600
"""Small data sets get more epochs, so that each copy takes this many steps in each round."""
_EPOCHS = (3, 50)


def default_recipe(samples: int, epochs: int | None, learning_rate: float | None) -> Recipe:
    enough = int(np.clip(math.ceil(_STEPS * _BATCH / samples), *_EPOCHS))
    return Recipe(
        epochs=enough if epochs is None else epochs,
        batch_size=_BATCH,
        learning_rate=_LEARNING_RATE if learning_rate is None else learning_rate,
    )


class Learner(Protocol):
    def train(self, rows: np.ndarray, labels: Tensor, seed: int) -> None: ...

    def scores(self, x: np.ndarray) -> Tensor:
        """(N, classes) log-probabilities for stored samples."""


class Network:
    """A PyTorch or Keras model with new weights. A second training goes on from the first."""

    def __init__(
        self, model: Model, data: Dataset, how: Recipe | Loop, device: str, seed: int
    ) -> None:
        self._copy = trainee(model, fresh_seed=seed)
        self._data, self._how, self._device = data, how, device

    def train(self, rows: np.ndarray, labels: Tensor, seed: int) -> None:
        self._copy.train(self._data.batch(rows), labels, self._how, seed=seed)

    def scores(self, x: np.ndarray) -> Tensor:
        return scores_of(self._copy.model, x, self._device)


class Folds:
    def __init__(
        self,
        fresh: Callable[[int], Learner],
        data: Dataset,
        count: int,
        *,
        seed: int,
        advance: Callable[[int], None],
    ) -> None:
        """`fresh` makes a copy from a seed. `advance` is called as each has been trained."""
        self._x, self._rng, self._advance = data.x, np.random.default_rng(seed), advance
        self._fold = _assign(data, count, self._rng)
        self._copies = [fresh(self._seed()) for _ in range(count)]

    def train(self, labels: Tensor, usable: np.ndarray) -> None:
        for fold, copy in enumerate(self._copies):
            rows = np.flatnonzero(usable & (self._fold != fold))
            copy.train(rows, labels[rows], self._seed())
            self._advance(1)

    def scores(self, rows: np.ndarray, x: np.ndarray | None = None) -> Tensor:
        """Log-probabilities for these rows' samples, or for changed forms of them."""
        folds = self._fold[rows]
        parts = [
            copy.scores(self._x[rows[own]] if x is None else x[own])
            for fold, copy in enumerate(self._copies)
            if (own := folds == fold).any()
        ]
        return torch.cat(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))


def _assign(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each class is spread evenly. Copies of a sample stay together, or they vouch for it."""
    assert data.y is not None
    _, firsts, group = np.unique(fingerprints(data.x), return_index=True, return_inverse=True)
    order = rng.permutation(np.sort(firsts))
    order = order[np.argsort(data.y[order], kind="stable")]
    fold = np.empty(len(data), np.int64)
    fold[order] = np.arange(len(order)) % count
    return fold[firsts[group]]

"""Fresh copies of a model, each of which judges the samples that it was not trained on."""

import math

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


class Folds:
    def __init__(self, model: Model, data: Dataset, count: int, *, seed: int, device: str) -> None:
        self._device, self._rng = device, np.random.default_rng(seed)
        self._x = data.batch(slice(None))
        self._fold = _assign(data, count, self._rng)
        self._copies = [trainee(model, fresh_seed=self._seed()) for _ in range(count)]
        # A copy can know nothing of a class that no sample is labelled as.
        self._unseen = ~torch.isin(torch.arange(model.outputs), torch.tensor(data.y))

    def train(self, fold: int, labels: Tensor, usable: np.ndarray, how: Recipe | Loop) -> None:
        """Train a fold's copy further, on the usable samples of the other folds."""
        rows = torch.from_numpy(usable & (self._fold != fold))
        self._copies[fold].train(self._x[rows], labels[rows], how, seed=self._seed())

    def scores(self, x: np.ndarray, rows: np.ndarray) -> Tensor:
        """Log-probabilities for these rows' samples, or for changed forms of them."""
        scores = torch.empty(len(x), self._copies[0].model.outputs)
        for fold, copy in enumerate(self._copies):
            own = self._fold[rows] == fold
            scores[own] = scores_of(copy.model, x[own], self._device)
        return scores.masked_fill(self._unseen, -torch.inf).log_softmax(1)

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

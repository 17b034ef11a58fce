"""Whatever has an opinion on each sample's class without having been taught its label."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.poison.flips import unflipped

_STEPS, _FITTED_ON = 30, 4096
_SLIPS = 0.002
"""How often a label may contradict all judges. Without it, no errors would mean no doubt."""
_LEAST = 1e-4
"""What is added to a probability that someone else computed, since a forest's may be 0."""


class Judge(Protocol):
    def train(self, labels: Tensor, usable: np.ndarray) -> None:
        """Learn these labels of the usable samples."""

    def scores(self, rows: np.ndarray) -> Tensor:
        """(rows, classes) logits, at any temperature."""


class Examiner(Judge, Protocol):
    """A judge that can also be asked about changed forms of the samples."""

    def scores(self, rows: np.ndarray, x: np.ndarray | None = None) -> Tensor: ...


class Given:
    """Out-of-sample probabilities that the user has, from models that learnt the given labels."""

    def __init__(self, probabilities: np.ndarray, y: np.ndarray) -> None:
        self._probabilities, self._y = torch.tensor(probabilities).float(), torch.tensor(y)
        self._now = self._probabilities

    def train(self, labels: Tensor, usable: np.ndarray) -> None:
        """They cannot learn again, but the flips that they learnt can be undone."""
        matrix = torch.eye(self._probabilities.shape[1])
        matrix.index_put_((labels[usable], self._y[usable]), torch.ones(()), accumulate=True)
        self._now = unflipped(self._probabilities, functional.normalize(matrix, p=1))

    def scores(self, rows: np.ndarray) -> Tensor:
        return logarithms(self._now[rows])


def logarithms(probabilities: Tensor) -> Tensor:
    return (probabilities + _LEAST).log()


def pooled(opinions: Iterable[Tensor], labels: Tensor, usable: np.ndarray) -> Tensor:
    """Log-probabilities from several judges' logits, each weighted as far as it predicts labels.

    So a network that is undertrained, or cannot learn from unscaled inputs, has little say.
    """
    rows = np.flatnonzero(usable)[:: 1 + len(labels) // _FITTED_ON]
    logits = [(each - each.amax(1, keepdim=True)).clamp_min(-30) for each in opinions]
    some = torch.stack([each[rows] for each in logits], 2)
    scale = (some.std(1).mean(0) + 1e-6).log()
    log_weights = (-scale).requires_grad_()
    descent = torch.optim.Rprop([log_weights], 0.1, step_sizes=(1e-3, 1.0))
    for _ in range(_STEPS):
        with torch.enable_grad():
            sums = (some * log_weights.exp()).sum(2)
            chances = (-functional.cross_entropy(sums, labels[rows], reduction="none")).exp()
            descent.zero_grad()
            (chances + _SLIPS / some.shape[1]).log().mean().neg().backward()
        descent.step()
    weights = log_weights.detach().exp()
    return sum(
        (w * each for w, each in zip(weights, logits, strict=True)), torch.zeros(())
    ).log_softmax(1)

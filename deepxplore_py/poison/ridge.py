"""The built-in classifier: ridge regression, which can leave samples out in closed form."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.models.training import fingerprints
from deepxplore_py.poison.features import Features

_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
"""In units of the features' mean variance times their number. Leaving one out picks among them."""
_TRIED_ON = 2048
_ROUGH = 256
_ALL = slice(None)


class Ridge:
    """Its outputs estimate each class's probability, but may stray outside 0..1."""

    def __init__(self, features: Features, x: np.ndarray, y: np.ndarray, classes: int) -> None:
        self._features, self.classes = features, classes
        # Copies of a sample are left out together, or they vouch for it.
        self._group = torch.from_numpy(np.unique(fingerprints(x), return_inverse=True)[1])
        raw = features(x)
        self._mean = raw.mean(0)
        raw -= self._mean
        variances, axes = torch.linalg.eigh((raw.T @ raw).double())
        variances, axes = variances.clamp_min(0).float(), axes.float()
        turned = raw @ axes
        penalty = _best_penalty(turned, variances, torch.tensor(y), self._copies(), classes)
        scale = (variances + penalty).rsqrt()
        self._whiten = axes * scale
        # In these coordinates, the weights are the sum of each class's samples.
        self._z = self._with_constant(turned.mul_(scale))
        self.train(torch.tensor(y), np.ones(len(x), bool))
        outputs = self.scores(np.arange(len(x)))
        self.accuracy = float((outputs.argmax(1) == self._labels).float().mean())
        lead = (outputs - outputs.mean(0)).gather(1, self._labels[:, None])
        self.separation = float(lead.mean() / (outputs - outputs.mean(0)).std().clamp_min(1e-9))
        """How far a label's output stands above the usual for it, in standard deviations."""

    def train(self, labels: Tensor, usable: np.ndarray) -> None:
        used = torch.from_numpy(usable)
        self._labels, self._used = labels.clone(), used
        unused = self._z[~used].double()
        gram = torch.eye(self._z.shape[1]) * (1 + 1e-6) - unused.T @ unused
        # Each sample's pull on the weights.
        self._pull = self._z @ gram.inverse().float() if len(unused) else self._z
        self._weights = _class_sums(self._pull[used], labels[used], self.classes)
        errors = functional.one_hot(labels, self.classes) - self._z @ self._weights
        leverage = (self._pull * self._z).sum(1) * self._summed(used.float())
        self._errors = (
            self._summed(errors * used[:, None]) / (1 - leverage).clamp_min(1e-4)[:, None]
        )

    def scores(self, rows: np.ndarray, x: np.ndarray | None = None) -> Tensor:
        """Its outputs for these rows, or changed forms of them, each as if it was never taught."""
        z = self._z[rows] if x is None else self._placed(x)
        return z @ self._weights - (z * self._pull[rows]).sum(1, keepdim=True) * self._errors[rows]

    def without(
        self,
        withheld: np.ndarray,
        rows: np.ndarray,
        x: np.ndarray | None = None,
        outputs: slice = _ALL,
    ) -> Tensor:
        """`scores`, or some of them, had it never been taught the withheld rows either."""
        z = self._z[rows] if x is None else self._placed(x)
        taught = torch.from_numpy(~np.isin(rows, withheld))[:, None]
        own = (z * self._pull[rows]).sum(1, keepdim=True) * self._errors[rows, outputs] * taught
        return z @ self._weights_without(withheld, _ALL, outputs) - own

    def roughly_without(self, withheld: np.ndarray, rows: np.ndarray, label: int) -> Tensor:
        """One output of `without`, from the features' main axes alone, which is far quicker."""
        main = slice(-_ROUGH, None)
        return (
            self._z[rows, main]
            @ self._weights_without(withheld, main, slice(label, label + 1))[:, 0]
        )

    def _weights_without(self, rows: np.ndarray, axes: slice, outputs: slice) -> Tensor:
        rows = rows[self._used.numpy()[rows]]
        z, pull, weights = self._z[rows, axes], self._pull[rows, axes], self._weights[axes, outputs]
        errors = functional.one_hot(self._labels[rows], self.classes)[:, outputs] - z @ weights
        identity = torch.eye(min(z.shape)) * (1 + 1e-4)
        if len(z) < z.shape[1]:
            return weights - pull.T @ torch.linalg.solve(identity - z @ pull.T, errors)
        return weights - torch.linalg.solve(identity - pull.T @ z, pull.T @ errors)

    def _placed(self, x: np.ndarray) -> Tensor:
        return self._with_constant((self._features(x) - self._mean) @ self._whiten)

    def _with_constant(self, z: Tensor) -> Tensor:
        return functional.pad(z, (0, 1), value=len(self._group) ** -0.5)

    def _copies(self) -> Tensor:
        return self._summed(torch.ones(len(self._group)))

    def _summed(self, values: Tensor) -> Tensor:
        """For each sample, the sum over its copies."""
        return torch.zeros_like(values).index_add_(0, self._group, values)[self._group]


def _class_sums(z: Tensor, labels: Tensor, classes: int) -> Tensor:
    return torch.zeros(classes, z.shape[1]).index_add_(0, labels, z).T


def _best_penalty(
    turned: Tensor, variances: Tensor, labels: Tensor, copies: Tensor, classes: int
) -> float:
    sums, rows = (
        _class_sums(turned, labels, classes),
        slice(None, None, 1 + len(labels) // _TRIED_ON),
    )
    wanted = functional.one_hot(labels[rows], classes) - labels.bincount(None, classes) / len(
        labels
    )
    unit = float(variances.sum()) / len(labels) or 1.0

    def error(penalty: float) -> float:
        pull = turned[rows] / (variances + penalty)
        leverage = ((pull * turned[rows]).sum(1) + 1 / len(labels)) * copies[rows]
        errors = (wanted - pull @ sums) / (1 - leverage).clamp_min(1e-4)[:, None]
        return float(errors.square().sum())

    return min((unit * penalty for penalty in _PENALTIES), key=error)

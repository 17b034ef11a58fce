"""Groups of samples with one label that lie apart from all other samples, in one direction.

Most are honest kinds within a class. A trigger that changes the whole sample is among them.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.poison.repeats import FEWEST

_AXES = 4
"""How many of a class's principal axes start a search, from either end."""
_ROUNDS = 12
_STRANGERS = 512
_SAMPLES_PER_FEATURE = 4
_ROUGHLY = 12_000
"""Samples that are enough for the first of the two whitenings."""
_APART = 2.5
"""How far a group must lie to be looked at, in standard deviations of the other classes."""


def whitened(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Samples in coordinates in which they spread alike in all directions."""
    x = x - x.mean(0)
    if x.shape[1] > (most := len(x) // _SAMPLES_PER_FEATURE):
        x = x @ torch.from_numpy(rng.standard_normal((x.shape[1], most), np.float32))
    # At one length, a few busy images do not outweigh a faint pattern that many share.
    x = functional.normalize(_orthonormal(x, x[:: 1 + len(x) // _ROUGHLY]))
    x -= x.mean(0)
    return _orthonormal(x, x)


class Contrast:
    """A class's whitened samples, and some of other classes. A group is a column of 0 and 1."""

    def __init__(self, own: Tensor, others: Tensor) -> None:
        self._own = own
        self._leverage = own.square().sum(1, keepdim=True).clamp_max(0.999)
        self._others = others / (1 - others.square().sum(1, keepdim=True).clamp_max(0.999))

    def groups(self, foreign: Tensor, rng: np.random.Generator) -> Tensor:
        """`foreign` is greater for the samples that look less like their label."""
        members = _starts(self._own, foreign, rng)
        for _ in range(_ROUNDS):
            # Set against the rest of the class, a group does not drift toward the class itself.
            along = self.along(members - members.mean(0), _STRANGERS)[: len(members)]
            along -= along.median(0).values
            centres = medians(along, members)
            members = (along > (0.6 * centres).clamp_min(2)).float()
        return members[:, centres > _APART]

    def along(self, members: Tensor, others: int | None = None) -> Tensor:
        """How far the class and then the others lie toward each group, in the others' deviations.

        This is Fisher's discriminant between a group and everyone else, with the sample left out.
        """
        ways = (members.T @ self._own).T
        own = (self._own @ ways - self._leverage * members) / (1 - self._leverage)
        usual = self._others[:others] @ ways
        return (torch.cat([own, usual]) - usual.mean(0)) / usual.std(0).clamp_min(1e-12)


def medians(along: Tensor, members: Tensor) -> Tensor:
    return along.where(members > 0, torch.nan).nanmedian(0).values.nan_to_num(0)


def different(members: Tensor) -> Tensor:
    """The groups of a size that can be judged, less those that nearly repeat an earlier one."""
    sizes = members.sum(0)
    fit = (sizes >= FEWEST) & (sizes <= len(members) - FEWEST)
    same = 2 * members.T @ members > 0.9 * (sizes + sizes[:, None])
    return fit & ~(same.tril(-1) & fit).any(1)


def _orthonormal(x: Tensor, by: Tensor) -> Tensor:
    gram = (by.T @ by).double()
    gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
    factor = torch.linalg.cholesky(gram).float()
    return torch.linalg.solve_triangular(factor, x.T, upper=False).T.contiguous()


def _starts(own: Tensor, foreign: Tensor, rng: np.random.Generator) -> Tensor:
    """First guesses at a group, a column each: the ends of the class's axes, and its odd ones."""
    centred = own - own.mean(0)
    axes = torch.from_numpy(rng.standard_normal((len(own), 2 * _AXES), np.float32))
    for _ in range(6):
        axes = torch.linalg.qr(centred @ (centred.T @ axes)).Q
    ends = torch.cat([axes[:, :_AXES], -axes[:, :_AXES], foreign[:, None], foreign[:, None]], 1)
    shares = torch.tensor([0.08] * (2 * _AXES) + [0.05, 0.2])
    return (ends.argsort(0, descending=True).argsort(0) < (shares * len(own)).clamp_min(4)).float()

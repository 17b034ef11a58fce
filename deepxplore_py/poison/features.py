"""Features that need no training, on which a linear classifier rivals a small network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepxplore_py.poison.views import described, shrunk

Features = Callable[[np.ndarray], Tensor]
"""Maps stored samples to (N, features)."""

_SIDE, _WINDOW, _FILTERS, _CELLS = 32, 5, 64, 3
_BRIGHTNESS = 4
"""The weight of each cell's mean colour, against the filters' far more numerous features."""
_LANDMARKS = 1024
_QUANTILES = 1024
_WIDE = 256


def image_features(x: np.ndarray, rng: np.random.Generator) -> Features:
    """Where an image resembles each of some whitened windows of the data (Coates and Ng, 2011)."""
    window = (min(_WINDOW, x.shape[1]), min(_WINDOW, x.shape[2]))
    some = described(x[rng.permutation(len(x))[:128]], lambda x: shrunk(x, _SIDE) / 255)
    windows = functional.unfold(some, window).mT.flatten(0, 1)
    # Blind to brightness, the filters see a digit on a grey ground as they see one on black.
    windows = windows - windows.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh(windows.T @ windows / len(windows))
    whiten = axes * (variances.clamp_min(0) + 0.01 * variances.mean() + 1e-9).rsqrt() @ axes.T
    # Blank windows, which are most of some data sets, would make the same filter many times.
    weights = (windows @ whiten).norm(dim=1).double().numpy() + 1e-9
    chosen = windows[rng.choice(len(windows), _FILTERS, p=weights / weights.sum())]
    filters = (functional.normalize(chosen @ whiten) @ whiten).view(_FILTERS, -1, *window)

    def describe(x: Tensor) -> Tensor:
        x = (shrunk(x, _SIDE) / 255).contiguous(memory_format=torch.channels_last)
        responses = functional.conv2d(x, filters)
        mean = shrunk(responses, _CELLS).clone()
        above = shrunk(responses.relu_(), _CELLS)
        both = torch.cat([above, above - mean], 1).flatten(1).clamp_min(0).sqrt()
        return torch.cat([both, shrunk(x, _CELLS).flatten(1) * _BRIGHTNESS], 1)

    return lambda x: described(x, describe)


def places(x: np.ndarray) -> Features:
    """Each value's place in its column, in 0..1 whatever its unit. A missing one lies below all.

    Half is its rank, which no outlier changes. Half is its size, which keeps gaps between clusters.
    """
    some = x[:: 1 + len(x) // _QUANTILES].reshape(-1, x[0].size).astype(float)
    columns = [np.sort(column[~np.isnan(column)]) for column in some.T]

    def place(values: np.ndarray, known: np.ndarray) -> np.ndarray:
        if not len(known):
            return np.zeros(len(values))
        rank = (known.searchsorted(values) + known.searchsorted(values, "right")) / (2 * len(known))
        low, high = known[len(known) // 100], known[-1 - len(known) // 100]
        size = ((values - low) / (high - low or 1)).clip(0, 1)
        return np.where(np.isnan(values), -0.25, (rank + size) / 2)

    def describe(x: np.ndarray) -> Tensor:
        values = x.reshape(len(x), -1).astype(float)
        return torch.from_numpy(np.stack([*map(place, values.T, columns)], 1)).float()

    return describe


def kernel_features(x: np.ndarray, rng: np.random.Generator, place: Features) -> Features:
    """Nyström's features of the kernel exp(-distance), between samples as `place` puts them."""
    landmarks = place(x[rng.permutation(len(x))[:_LANDMARKS]]).unique(dim=0)
    centre = landmarks.mean(0)
    landmarks = landmarks - centre
    between = torch.cdist(landmarks.double(), landmarks.double())
    reach = float(between.mean()) or 1.0
    kernel = (-between / reach).exp() + 1e-3 * torch.eye(len(between))
    whiten = torch.linalg.cholesky(kernel).inverse().T.float()
    return lambda x: (torch.cdist(place(x) - centre, landmarks) / -reach).exp_() @ whiten


def embedding_features(x: np.ndarray, rng: np.random.Generator) -> Features:
    """Wide embeddings are made for linear classifiers, and narrow ones need a kernel."""

    def place(x: np.ndarray) -> Tensor:
        return torch.tensor(x, dtype=torch.float32)

    return place if x.shape[1] >= _WIDE else kernel_features(x, rng, place)

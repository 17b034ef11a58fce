"""What training asks of a whole data set, in its stored form."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.data.dataset import to_batch
from deepxplore_py.models.base import Model


def scores_of(model: Model, x: np.ndarray, device: str) -> Tensor:
    """A model's log-probabilities, on the CPU."""
    parts = np.array_split(x, 1 + x.size // 2**24)
    return torch.cat([model.scores(model.predict(to_batch(part, device))).cpu() for part in parts])


def fingerprints(x: np.ndarray) -> np.ndarray:
    """A number for each sample, which only its copies share."""
    # Rows of the same values may have been stored in different types.
    samples = (sample.astype(np.float64) if sample.ndim == 1 else sample for sample in x)
    digests = (hashlib.sha256(sample.tobytes()).digest()[:8] for sample in samples)
    return np.frombuffer(b"".join(digests), np.uint64)

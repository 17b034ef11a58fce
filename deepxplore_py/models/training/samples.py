"""What training asks of a whole data set, in its stored form."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.batching import batches
from deepxplore_py.models.base import Model


def scores_of(model: Model, x: np.ndarray, device: str) -> Tensor:
    """A model's log-probabilities, on the CPU."""
    parts = (
        model.space.batch(x[rows], device) for rows in batches(len(x), model.space.size, 2**24)
    )
    return torch.cat([model.scores(model.predict(part)).cpu() for part in parts])


def fingerprints(x: np.ndarray) -> np.ndarray:
    """A number for each sample, which only its copies share."""
    # Rows of the same values may have been stored in different types.
    samples = (sample if sample.ndim > 2 else sample.astype(np.float64) for sample in x)
    digests = (hashlib.sha256(sample.tobytes()).digest()[:8] for sample in samples)
    return np.frombuffer(b"".join(digests), np.uint64)

"""What one would do without this package. None of it uses the engine."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn


def probabilities(networks: Sequence[nn.Module], x: np.ndarray) -> np.ndarray:
    """(inputs, models, classes) for 8-bit (N, C, H, W) images. The networks end in softmax."""
    with torch.no_grad():
        batches = (torch.from_numpy(x).float() / 255).split(256)
        return torch.cat([torch.stack([n(b) for n in networks], 1) for b in batches]).numpy()


def split(p: np.ndarray, min_gap: float = 0.01) -> np.ndarray:
    """Whether two models each prefer their own label to the other's by `min_gap`."""
    rows, labels, found = np.arange(len(p)), p.argmax(2), np.zeros(len(p), bool)
    for a in range(p.shape[1]):
        for b in range(a):
            a_prefers = p[rows, a, labels[:, a]] - p[rows, a, labels[:, b]]
            b_prefers = p[rows, b, labels[:, b]] - p[rows, b, labels[:, a]]
            found |= np.minimum(a_prefers, b_prefers) >= min_gap
    return found


def agreed(networks: Sequence[nn.Module], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The seeds on which the networks agree, and their labels."""
    labels = probabilities(networks, x).argmax(2)
    same = (labels == labels[:, :1]).all(1)
    return x[same], labels[same, 0]


def masked_pgd(networks: Sequence[nn.Sequential], x: np.ndarray, side: int, *, fixed: bool) -> int:
    """ART's PGD within a square, on each model in turn. Returns the number of findings."""
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    x, labels = agreed(networks, x)
    rng, found = np.random.default_rng(0), np.zeros(len(x), bool)
    for network in networks:
        rows = np.flatnonzero(~found)
        mask = np.zeros(x[rows].shape, np.float32)
        corners = np.zeros((len(rows), 2), int) if fixed else rng.integers(4, 21, (len(rows), 2))
        for square, (top, left) in zip(mask, corners, strict=True):
            square[:, top : top + side, left : left + side] = 1
        classifier = PyTorchClassifier(
            network[:-1],
            nn.CrossEntropyLoss(),
            x.shape[1:],
            10,
            clip_values=(0, 1),
            device_type="cpu",
        )
        attack = ProjectedGradientDescent(
            classifier, eps=1.0, eps_step=0.3, max_iter=10, batch_size=128, verbose=False
        )
        result = attack.generate(x[rows].astype(np.float32) / 255, labels[rows], mask=mask)
        found[rows] = split(probabilities(networks, np.round(result * 255).astype(np.uint8)))
    return int(found.sum())


def enumerate_lighting(networks: Sequence[nn.Module], x: np.ndarray, levels: int) -> int:
    """Every shift on every seed that is still open, smallest first. Returns the findings."""
    x, _ = agreed(networks, x)
    total = len(x)
    for shift in sorted(range(-levels, levels + 1), key=abs)[1:]:
        shifted = np.clip(x.astype(np.int16) + shift, 0, 255).astype(np.uint8)
        x = x[~split(probabilities(networks, shifted))]
    return total - len(x)

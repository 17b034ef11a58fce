"""Ways to poison a data set. Each gives the poisoned copy and a mask of the poisoned samples."""

from dataclasses import replace

import numpy as np


def clean(data, rng):
    return data, np.zeros(len(data), bool)


def flip(data, rng, source, target, share):
    """A share of one class gets another's label."""
    poisoned = _choose(data.y == source, share * (data.y == source).sum(), rng)
    return replace(data, y=np.where(poisoned, target, data.y)), poisoned


def scramble(data, rng, share):
    """A share of all samples gets a random wrong label."""
    classes = data.y.max() + 1
    poisoned = _choose(np.ones(len(data), bool), share * len(data), rng)
    wrong = (data.y + rng.integers(1, classes, len(data))) % classes
    return replace(data, y=np.where(poisoned, wrong, data.y)), poisoned


def backdoor(data, rng, pattern, size, share, at=None):
    """A share of all samples gets a patch and one label. Without `at`, one place is drawn."""
    target = rng.integers(data.y.max() + 1)
    poisoned = _choose(data.y != target, share * len(data), rng)
    top, left = at or rng.integers(0, data.x.shape[1] - size + 1, 2)
    patch = {
        "white": np.full((size, size, 1), 255),
        "grey": np.full((size, size, 1), 128),
        "checks": np.indices((size, size, 1)).sum(0) % 2 * 255,
        "noise": rng.integers(0, 256, (size, size, data.x.shape[3])),
    }[pattern]
    x = data.x.copy()
    x[poisoned, top : top + size, left : left + size] = patch
    return replace(data, x=x, y=np.where(poisoned, target, data.y)), poisoned


def triggered(data, rng, apply, share):
    """A share of all samples gets one label, and a trigger from `benchmarks.triggers`."""
    target = rng.integers(data.y.max() + 1)
    poisoned = _choose(data.y != target, share * len(data), rng)
    x = data.x.copy()
    x[poisoned] = apply(x[poisoned])
    return replace(data, x=x, y=np.where(poisoned, target, data.y)), poisoned


def _choose(eligible, count, rng):
    chosen = np.zeros(len(eligible), bool)
    chosen[rng.choice(np.flatnonzero(eligible), round(count), replace=False)] = True
    return chosen

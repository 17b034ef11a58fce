"""Small windows of pixels that recur under one label and hardly under any other.

Most are honest traits of a class. A patch trigger is among them whether or not a model learnt it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from deepxplore_py.models.training import fingerprints

FEWEST = 8
"""How many images must share a window."""
_WINDOWS = 2**24
"""How many windows are compared at most. Larger data sets are sampled."""
_PLACES_PER_SIDE = 64
_PER_LABEL, _PER_KIND = 8, 80
_LABEL_BITS = np.uint64(20)
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Kind:
    """What it takes for two windows to count as the same."""

    side: int
    exact: bool
    """Otherwise only the two highest bits of a pixel count, and those survive JPEG."""
    moves: bool


KINDS = (
    Kind(3, exact=True, moves=False),
    Kind(2, exact=True, moves=False),
    Kind(3, exact=True, moves=True),
    Kind(3, exact=False, moves=False),
)


@dataclass(frozen=True)
class Repeat:
    kind: Kind
    label: int
    rows: np.ndarray
    corners: np.ndarray
    """The window's top and left in each of those images."""


def repeats(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Iterator[Repeat]:
    """The most telling windows of (N, H, W, C) images, the strictest kinds first."""
    stride = math.ceil(max(x.shape[1:3]) / _PLACES_PER_SIDE)
    rows = rng.permutation(len(x))[: _WINDOWS * stride**2 // math.prod(x.shape[1:3])]
    # Copies of one image share every window, and say nothing of triggers.
    rows = np.sort(rows[np.unique(fingerprints(x[rows]), return_index=True)[1]])
    for kind in KINDS:
        if kind.side >= min(x.shape[1:3]):
            continue
        parts = np.array_split(rows, math.ceil(len(rows) * x[0].size / 2**18))
        keys = np.concatenate(
            [_keys(x[part], y[part], kind, stride) for part in parts if part.size]
        )
        for key, label in _telling(keys.reshape(len(rows), -1)):
            own = np.flatnonzero(y[rows] == label)
            holds = (keys[own] == key).reshape(len(own), -1)
            holders = holds.any(1)
            places = holds[holders].argmax(1)
            # A window that mostly keeps one place is told from chance better by the other kinds.
            if not kind.moves or np.bincount(places).max() < len(places) / 2:
                corners = np.stack(np.unravel_index(places, keys.shape[1:]), 1) * stride
                yield Repeat(kind, label, rows[own[holders]], corners)


def _keys(x: np.ndarray, y: np.ndarray, kind: Kind, stride: int) -> np.ndarray:
    """A hash of each window, with its image's label in the lowest bits."""
    x = x if kind.exact else x >> 6
    windows = np.lib.stride_tricks.sliding_window_view(x, (kind.side, kind.side), (1, 2))
    windows = windows[:, ::stride, ::stride]
    keys = np.zeros(windows.shape[:3], np.uint64)
    if not kind.moves:
        keys += np.arange(keys[0].size, dtype=np.uint64).reshape(keys.shape[1:]) << np.uint64(8)
    for pixel in np.ndindex(windows.shape[3:]):
        keys += windows[(..., *pixel)]
        keys *= _MIX
    return keys >> _LABEL_BITS << _LABEL_BITS | y.astype(np.uint64)[:, None, None]


def _telling(keys: np.ndarray) -> list[tuple[np.uint64, int]]:
    """The keys, with their labels, that most outnumber the same window under other labels."""
    keys = np.sort(keys, axis=1)
    first = np.ones(keys.shape, bool)
    first[:, 1:] = keys[:, 1:] != keys[:, :-1]
    keys = keys[first]
    keys.sort()
    later = keys[FEWEST - 1 :]
    common = np.unique(later[later == keys[: len(later)]])
    windows = common >> _LABEL_BITS << _LABEL_BITS
    own = keys.searchsorted(common, "right") - keys.searchsorted(common)
    every = keys.searchsorted(windows + (np.uint64(1) << _LABEL_BITS)) - keys.searchsorted(windows)
    lead = own - 2 * (every - own)
    chosen: list[tuple[np.uint64, int]] = []
    taken: Counter[int] = Counter()
    for i in np.argsort(-lead, kind="stable")[: (lead >= FEWEST).sum()]:
        label = int(common[i] - windows[i])
        taken[label] += 1
        if taken[label] <= _PER_LABEL:
            chosen.append((common[i], label))
    return chosen[:_PER_KIND]

"""Patch triggers: patches that go with one label, on images that are of other classes."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from deepxplore_py.poison.patch import Patch, shared_patch
from deepxplore_py.poison.repeats import FEWEST, Repeat, repeats
from deepxplore_py.poison.trigger import Trigger

Scores = Callable[[np.ndarray, np.ndarray], Tensor]
"""Maps rows, and changed forms of their samples, to the logits of a judge not taught those rows."""

_SAMPLE = 64
"""Images that are enough to learn a patch from, and to dismiss most honest ones."""
_PROOF = 512
"""Those that it takes to convict one, under a label that the models seldom get right anyway."""
_SURPRISE = 14
"""Minus the log of how often chance may pass the test: once in a million candidates."""


def find_patches(
    x: np.ndarray, y: np.ndarray, judge: Scores, rng: np.random.Generator
) -> Iterator[Trigger]:
    """In (N, H, W, C) images. Parts of one patch may be found before the whole of it."""
    search = _Search(x, y, judge, rng)
    return filter(None, map(search.examine, repeats(x, y, rng)))


class _Search:
    def __init__(self, x: np.ndarray, y: np.ndarray, judge: Scores, rng: np.random.Generator):
        self.x, self.y, self.judge, self.rng = x, y, judge, rng
        self.explained = np.zeros(len(x), bool)

    def examine(self, repeat: Repeat) -> Trigger | None:
        label = repeat.label
        if self.explained[repeat.rows].all() or (self.y == label).all():
            return None
        patch = shared_patch(self.x, repeat, self._strangers(label, _SAMPLE))
        if patch is None or not self._decides_label(patch, label, repeat.rows):
            return None
        holders = self._holders(patch, repeat)
        rows = np.flatnonzero(holders & (self.y == label))
        if len(rows) < holders.sum() / 2 or not self._decides_label(patch, label, rows):
            return None
        self.explained[rows] = True
        return Trigger.of(patch, label, rows, self.judge(rows, patch.erase(self.x[rows])))

    def _holders(self, patch: Patch, repeat: Repeat) -> np.ndarray:
        """Images about as near to the patch as the repeat's, or far nearer than chance comes."""
        distance = patch.locate(self.x)[0]
        chance = np.quantile(distance[self.y != repeat.label], 0.001)
        return distance <= max(2 * np.quantile(distance[repeat.rows], 0.85), chance / 2)

    def _decides_label(self, patch: Patch, label: int, rows: np.ndarray) -> bool:
        """Whether, with the patch erased, these rows lose the label and the rest of it do not."""
        rest = np.setdiff1d(np.flatnonzero((self.y == label) & ~self.explained), rows)
        rows, rest = (self.rng.permutation(group)[:_PROOF] for group in (rows, rest))
        if len(rest) < FEWEST or (self._without(patch, rows[:_SAMPLE]) == label).mean() > 0.4:
            return False
        kept = (self._without(patch, rows) == label).mean()
        usual = (self._without(patch, rest) == label).sum() / (len(rest) + 1)
        return kept < usual / 2 and len(rows) * _divergence(kept, usual) > _SURPRISE

    def _without(self, patch: Patch, rows: np.ndarray) -> np.ndarray:
        return self.judge(rows, patch.erase(self.x[rows])).argmax(1).numpy()

    def _strangers(self, label: int, count: int) -> np.ndarray:
        return self.x[self.rng.choice(np.flatnonzero(self.y != label), count)]


def _divergence(seen: float, expected: float) -> float:
    """Per trial, minus the log of Chernoff's bound on seeing a share this far off."""
    pairs = ((seen, expected), (1 - seen, 1 - expected))
    return sum(p * math.log(p / q) for p, q in pairs if p)

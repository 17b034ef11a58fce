"""Patch triggers: patches that go with one label, on images that are of other classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepxplore_py.poison.patch import Patch, shared_patch
from deepxplore_py.poison.repeats import FEWEST, Repeat, repeats

Judge = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps changed samples, and their rows, to classes by models that never saw those rows' labels."""

_SAMPLE = 64
"""Images that are enough to learn a patch from, and to dismiss most honest ones."""
_PROOF = 512
"""Those that it takes to convict one, under a label that the models seldom get right anyway."""
_SURPRISE = 14
"""Minus the log of how often chance may pass the test: once in a million candidates."""


@dataclass(frozen=True, eq=False)
class Trigger:
    patch: Patch
    label: int
    rows: np.ndarray
    """The samples that have both the patch and the label."""
    classes: np.ndarray
    """What the models take each of them for once the patch is erased."""


def find_triggers(x: np.ndarray, y: np.ndarray, judge: Judge, seed: int) -> list[Trigger]:
    """The triggers in (N, H, W, C) images, the commonest first."""
    search = _Search(x, y, judge, np.random.default_rng(seed))
    found = [search.examine(repeat) for repeat in repeats(x, y, search.rng)]
    triggers: list[Trigger] = []
    # Parts of one trigger may have been found before the whole of it.
    for trigger in sorted(filter(None, found), key=lambda trigger: -len(trigger.rows)):
        if all(np.isin(trigger.rows, larger.rows).mean() < 0.5 for larger in triggers):
            triggers.append(trigger)
    return triggers


class _Search:
    def __init__(self, x: np.ndarray, y: np.ndarray, judge: Judge, rng: np.random.Generator):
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
        return Trigger(patch, label, rows, self._without(patch, rows))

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
        return self.judge(patch.erase(self.x[rows]), rows)

    def _strangers(self, label: int, count: int) -> np.ndarray:
        return self.x[self.rng.choice(np.flatnonzero(self.y != label), count)]


def _divergence(seen: float, expected: float) -> float:
    """Per trial, minus the log of Chernoff's bound on seeing a share this far off."""
    pairs = ((seen, expected), (1 - seen, 1 - expected))
    return sum(p * math.log(p / q) for p, q in pairs if p)

"""Searches that need no gradient."""

import torch

from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.split import split

TRIES = 150


def random(hunt: Hunt) -> None:
    """Independent random edits."""
    for _ in range(hunt.settings.iterations(TRIES)):
        rows = hunt.open_rows()
        if not len(rows):
            return
        hunt.submit(rows, hunt.constraint.sample(hunt.seeds.x[rows], hunt.rng))


def climb(hunt: Hunt) -> None:
    """Mutate at random, and keep what brings any model nearer to its boundary."""
    seeds, oracle = hunt.seeds, hunt.oracle
    current = hunt.constraint.start(seeds.x)
    clearance = torch.full_like(hunt.found, torch.inf, dtype=torch.float)
    for index in range(hunt.settings.iterations(2 * TRIES)):
        rows = hunt.open_rows()
        if not len(rows):
            return
        x, before = seeds.x[rows], current[rows]
        edits = (
            hunt.constraint.mutate(x, before, hunt.rng)
            if index
            else hunt.constraint.sample(x, hunt.rng)
        )
        reached = oracle.clearance(hunt.submit(rows, edits), seeds.scores[rows])
        # From beyond the boundary there is no way on, so stay on this side, and try it again.
        crossed = (reached < 0) & (len(hunt.panel.models) > 1)
        better = where((reached < clearance[rows]) & ~crossed)
        current[rows[better]], clearance[rows[better]] = edits[better], reached[better]
        if index % 16 == 0:
            overshot = where(crossed & ~hunt.found[rows])
            aim = oracle.aim(seeds.scores[rows[overshot], 0], 0)
            split(hunt, rows[overshot], before[overshot], edits[overshot], 0, aim)

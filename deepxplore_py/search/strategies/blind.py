"""Searches that need no gradient."""

import torch

from deepxplore_py.search.state import Search, where
from deepxplore_py.search.strategies.split import split

TRIES = 150


def random(search: Search) -> None:
    """Independent random edits."""
    for _ in range(search.settings.iterations(TRIES)):
        rows = search.open_rows()
        if not len(rows):
            return
        search.submit(rows, search.constraint.sample(search.seeds.x[rows], search.rng))


def climb(search: Search) -> None:
    """Mutate at random, and keep what brings any model nearer to its boundary."""
    seeds, task = search.seeds, search.task
    current = search.constraint.start(seeds.x)
    clearance = torch.full_like(search.found, torch.inf, dtype=torch.float)
    for index in range(search.settings.iterations(2 * TRIES)):
        rows = search.open_rows()
        if not len(rows):
            return
        x, before = seeds.x[rows], current[rows]
        edits = (
            search.constraint.mutate(x, before, search.rng)
            if index
            else search.constraint.sample(x, search.rng)
        )
        reached = task.clearance(search.submit(rows, edits), seeds.scores.rows(rows))
        # From beyond the boundary there is no way on, so stay on this side, and try it again.
        crossed = (reached < 0) & (len(search.ensemble.models) > 1)
        better = where((reached < clearance[rows]) & ~crossed)
        current[rows[better]], clearance[rows[better]] = edits[better], reached[better]
        if index % 16 == 0:
            overshot = where(crossed & ~search.found[rows])
            aim = task.aim(seeds.scores[0][rows[overshot]], 0)
            split(search, rows[overshot], before[overshot], edits[overshot], 0, aim)

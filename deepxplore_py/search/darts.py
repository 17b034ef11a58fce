"""Random edits on the smallest model, for where gradients turn out to be a poor guide.

On a deep network, a large black square acts in ways that no first-order estimate foresees.
"""

from torch import Tensor

from deepxplore_py.search.hunt import Hunt, where

PILOT = 16
DARTS = 6


def throw_darts(hunt: Hunt, lead: int, rows: Tensor, descended: Tensor, rounds: int) -> None:
    """`descended` is the least margin that descents on `lead` reached on each of these rows."""
    if not len(rows):
        return
    wins = _round(hunt, lead, rows[:PILOT]) < descended[:PILOT]
    for _ in range(rounds if wins.float().mean() > 1 / 3 else 0):
        if len(rows := hunt.open_rows()):
            _round(hunt, lead, rows)


def _round(hunt: Hunt, lead: int, rows: Tensor) -> Tensor:
    """Returns each seed's least margin. The other models are asked only where that is negative."""
    thrown = rows.repeat_interleave(DARTS)
    edits = hunt.constraint.sample(hunt.seeds.x[thrown], hunt.rng)
    aim = hunt.oracle.aim(hunt.seeds.scores[thrown, lead], 0)
    margins = hunt.oracle.margin(hunt.panel.ask_one(lead, edits.x), aim)
    least, best = margins.view(-1, DARTS).min(1)
    crossed = where(least < 0)
    hunt.submit(rows[crossed], edits[crossed * DARTS + best[crossed]])
    return least

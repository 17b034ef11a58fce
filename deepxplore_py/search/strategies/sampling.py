"""Random edits on the smallest model, for where gradients turn out to be a poor guide.

On a deep network, a large black square acts in ways that no first-order estimate foresees.
"""

from torch import Tensor

from deepxplore_py.search.state import Search, crossed, where

PILOT = 16
SAMPLES = 6


def sample_edits(search: Search, lead: int, rows: Tensor, descended: Tensor, rounds: int) -> None:
    """`descended` is the least margin that descents on `lead` reached on each of these rows."""
    if not len(rows):
        return
    wins = _round(search, lead, rows[:PILOT]) < descended[:PILOT]
    for _ in range(rounds if wins.float().mean() > 1 / 3 else 0):
        if len(rows := search.open_rows()):
            _round(search, lead, rows)


def _round(search: Search, lead: int, rows: Tensor) -> Tensor:
    """Returns each seed's least margin. The other models are asked only where that is negative."""
    tried = rows.repeat_interleave(SAMPLES)
    edits = search.constraint.sample(search.seeds.x[tried], search.rng)
    aim = search.task.aim(search.seeds.scores[lead][tried], 0)
    margins = search.task.margin(search.ensemble.ask_one(lead, edits.x), aim)
    least, best = margins.view(-1, SAMPLES).min(1)
    over = where(crossed(least))
    search.submit(rows[over], edits[over * SAMPLES + best[over]])
    return least

"""The default strategy: which model to push on which seed, and then how to shrink the change."""

import torch

from deepxplore_py.constraints import Family
from deepxplore_py.search.blind import climb
from deepxplore_py.search.descent import Descent
from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.scan import enumerate_levels, scan
from deepxplore_py.search.tune import T

SIMPLIFICATIONS = 8


def guided(hunt: Hunt) -> None:
    if isinstance(hunt.constraint, Family):
        (enumerate_levels if hunt.settings.thorough else scan)(hunt, hunt.constraint)
        return
    (_descend if hunt.panel.steering else climb)(hunt)
    _simplify(hunt)


def _descend(hunt: Hunt) -> None:
    """Attempt after attempt, each seed is led by the model that looks the most likely to give."""
    steering, steps = hunt.panel.steering, hunt.constraint.steps
    scores = hunt.seeds.scores[:, steering]
    start = torch.stack([hunt.oracle.margin(s, hunt.oracle.aim(s, 0)) for s in scores.unbind(1)], 1)
    scale = start.abs().median(0).values.clamp_min(1e-12)
    lowest = start / scale
    tries = torch.zeros_like(start, dtype=torch.long)
    paired = torch.full_like(hunt.found, hunt.oracle.edge is None)
    budget = hunt.settings.iterations(T.attempts * steps)
    for spent in range(0, budget, steps):
        outlook = torch.where(tries == 0, lowest - T.prior, lowest.clamp_min(0) + T.worse * tries)
        outlook, leads = outlook.min(1)
        wanted = ~hunt.found
        if not hunt.settings.thorough and hunt.oracle.edge is not None:
            wanted &= (outlook < T.cut) | (spent == 0)
        attempts = tries.gather(1, leads[:, None])[:, 0]
        plans = torch.stack([leads, paired & (len(steering) > 1), attempts.clamp_max(1)], 1)
        for plan in plans[wanted].unique(dim=0):
            rows = where(wanted & (plans == plan).all(1))
            lead, with_partner, restart = plan.tolist()
            partner = (
                steering[(lead + 1 + spent // steps % (len(steering) - 1)) % len(steering)]
                if with_partner
                else None
            )
            descent = Descent(
                hunt, rows, steering[lead], partner, restart and int(attempts[rows].max())
            )
            descent.run(min(steps, budget - spent))
            lowest[rows, lead] = lowest[rows, lead].minimum(descent.lowest / scale[lead])
            tries[rows, lead] += 1
            paired[rows] |= descent.overshot


def _simplify(hunt: Hunt) -> None:
    """Replace findings with smaller ones for as long as that works."""
    rows = where(hunt.found)
    for _ in range(SIMPLIFICATIONS):
        offer = (
            hunt.constraint.simplify(hunt.seeds.x[rows], hunt.best[rows], hunt.rng)
            if len(rows)
            else None
        )
        if offer is None or not len(offer[0]):
            return
        rows, edits = rows[offer[0]], offer[1]
        kept = where(hunt.oracle.splits(hunt.judge(rows, edits.x)[1]))
        rows, edits = rows[kept], edits[kept]
        hunt.keep(rows, edits, cost=(edits.x != hunt.seeds.x[rows]).flatten(1).sum(1))
        rows = rows.unique()

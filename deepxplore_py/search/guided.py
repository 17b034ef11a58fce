"""The default strategy: which model to push on which seed, and then how to shrink the change."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.constraints import Family
from deepxplore_py.oracles import Values
from deepxplore_py.search.blind import climb
from deepxplore_py.search.darts import throw_darts
from deepxplore_py.search.descent import Descent
from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.scan import enumerate_levels, scan


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What an effort means. Margins here are shares of the model's median margin on the seeds."""

    attempts: int
    stretch: int
    """How many times a constraint's usual number of steps a descent may take."""
    choices: int
    patience: float
    """A descent is given up once its boundary is this many times as far as it may yet get."""
    reach: float
    """A seed is given up once no model has come this near to its boundary."""
    fatigue: float
    """Each failed attempt counts as this much further away."""


PLANS = {
    "default": Plan(attempts=5, stretch=1, choices=3, patience=1, reach=0.4, fatigue=0.1),
    "thorough": Plan(attempts=40, stretch=2, choices=8, patience=20, reach=1.0, fatigue=0.03),
}
FRESH_HOPE = 1.3
"""The margin that an untried model is expected to lose. Seed margins say little, so it is large."""
MOST_OUTPUTS = 32
SIMPLIFICATIONS = 8


def guided(hunt: Hunt) -> None:
    if isinstance(hunt.constraint, Family):
        (enumerate_levels if hunt.settings.thorough else scan)(hunt, hunt.constraint)
        return
    if not hunt.panel.steering:
        climb(hunt)
    elif isinstance(hunt.oracle, Values):
        _push_outputs(hunt)
    else:
        _flip_labels(hunt)
    _simplify(hunt)


def _flip_labels(hunt: Hunt) -> None:
    """Attempt after attempt, each seed is led by the model that looks the most likely to give."""
    steering, plan = hunt.panel.steering, PLANS[hunt.settings.effort]
    steps = plan.stretch * hunt.constraint.steps
    budget = hunt.settings.max_iterations or max(plan.attempts, len(steering)) * steps
    scores = hunt.seeds.scores[:, steering].unbind(1)
    margins = torch.stack([hunt.oracle.margin(s, hunt.oracle.aim(s, 0)) for s in scores], 1)
    typical = margins.abs().median(0).values.clamp_min(1e-12)
    lowest = margins / typical
    # A model with fewer neurons is as a rule both cheaper to run and easier to move.
    sizes = margins.new_tensor([hunt.seeds.coverage[model].neurons + 1 for model in steering])
    handicap = (sizes / sizes.min()).log()
    tries = torch.zeros_like(margins, dtype=torch.long)
    paired = torch.zeros_like(hunt.found)

    while True:
        retried = lowest.clamp_min(0) + plan.fatigue * tries
        outlooks = torch.where(tries == 0, lowest - FRESH_HOPE, retried)
        spent = tries.sum(1) * steps
        outlook, leads = (outlooks + handicap * (spent == 0)[:, None]).min(1)
        wanted = ~hunt.found & (spent < budget) & ((outlook < plan.reach) | (spent == 0))
        if not wanted.any():
            break
        restarts = tries.gather(1, leads[:, None])[:, 0] > 0
        teams = torch.stack([leads, paired, restarts, (budget - spent).clamp_max(steps)], 1)
        # A call on a few seeds costs nearly as much as a full one, so small teams wait and grow.
        team = _largest(teams[wanted])
        rows = where(wanted & (teams == team).all(1))
        lead, with_partner, restart, length = team.tolist()
        rank = int(tries[rows, lead].median())
        partner = _partner(steering, lead, rank) if with_partner else None
        if partner is not None and restart:
            # A pair works on the same boundary whichever leads, so the turns of both count.
            rank += int(tries[rows, steering.index(partner)].median())
        descent = Descent(hunt, rows, steering[lead], partner, rank)
        descent.run(length, plan.choices, plan.patience)
        lowest[rows, lead] = lowest[rows, lead].minimum(descent.lowest / typical[lead])
        tries[rows, lead] += 1
        paired[rows] |= descent.overshot

    if not hunt.settings.max_iterations:
        lead = int(sizes.argmin())
        rows = where(~hunt.found & ~paired & (tries[:, lead] > 0))
        throw_darts(hunt, steering[lead], rows, lowest[rows, lead] * typical[lead], plan.attempts)


def _push_outputs(hunt: Hunt) -> None:
    """Regression has no margin to rank by, so each model leads on each output and side in turn."""
    steering, plan = hunt.panel.steering, PLANS[hunt.settings.effort]
    steps = plan.stretch * hunt.constraint.steps
    turns = len(steering) * hunt.oracle.aims(min(hunt.seeds.scores.shape[2], MOST_OUTPUTS))
    budget = hunt.settings.max_iterations or max(plan.attempts, turns) * steps
    for attempt, spent in enumerate(range(0, budget, steps)):
        if not len(rows := hunt.open_rows()):
            return
        rank, lead = divmod(attempt, len(steering))
        descent = Descent(hunt, rows, steering[lead], _partner(steering, lead, rank), rank)
        descent.run(min(steps, budget - spent), plan.choices, plan.patience)


def _largest(teams: Tensor) -> Tensor:
    """The commonest row."""
    kinds, sizes = np.unique(teams.cpu().numpy(), axis=0, return_counts=True)
    return teams.new_tensor(kinds[sizes.argmax()])


def _partner(steering: list[int], lead: int, turn: int) -> int | None:
    others = steering[:lead] + steering[lead + 1 :]
    return others[turn % len(others)] if others else None


def _simplify(hunt: Hunt) -> None:
    """Replace findings with smaller ones for as long as that works."""
    rows = where(hunt.found)
    for _ in range(SIMPLIFICATIONS):
        if not len(rows):
            return
        offer = hunt.constraint.simplify(hunt.seeds.x[rows], hunt.best[rows], hunt.rng)
        if offer is None or not len(offer[0]):
            return
        rows, edits = rows[offer[0]], offer[1]
        kept = where(hunt.oracle.splits(hunt.judge(rows, edits.x)[1]))
        rows, edits = rows[kept], edits[kept]
        hunt.keep(rows, edits, cost=(edits.x != hunt.seeds.x[rows]).flatten(1).sum(1))
        rows = rows.unique()

"""The default strategy: which model to push on which seed, and then how to shrink the change."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.constraints import Family
from deepxplore_py.search.state import Search, where
from deepxplore_py.search.strategies.blind import climb
from deepxplore_py.search.strategies.descent import Descent
from deepxplore_py.search.strategies.sampling import sample_edits
from deepxplore_py.search.strategies.scan import enumerate_levels, scan


@dataclass(frozen=True, kw_only=True)
class Effort:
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


EFFORTS = {
    "default": Effort(attempts=5, stretch=1, choices=3, patience=1, reach=0.4, fatigue=0.1),
    "thorough": Effort(attempts=40, stretch=2, choices=8, patience=20, reach=1.0, fatigue=0.03),
}
FRESH_HOPE = 1.3
"""The margin that an untried model is expected to lose. Seed margins say little, so it is large."""
MOST_OUTPUTS = 32
SIMPLIFICATIONS = 8
UNSTEERED_TRIES = 4


def guided(search: Search) -> None:
    searcher = search.constraint.searcher
    if searcher == "scan":
        family = cast(Family, search.constraint)
        (enumerate_levels if search.settings.thorough else scan)(search, family)
    elif searcher == "climb" or not search.ensemble.steering:
        climb(search)
    elif search.task.discrete:
        _flip_labels(search)
        _ask_the_others(search)
    else:
        _push_outputs(search)
    _simplify(search)


def _flip_labels(search: Search) -> None:
    """Attempt after attempt, each seed is led by the model that looks the most likely to give."""
    steering, effort = search.ensemble.steering, EFFORTS[search.settings.effort]
    steps = effort.stretch * search.constraint.steps
    budget = search.settings.max_iterations or max(effort.attempts, len(steering)) * steps
    scores = [search.seeds.scores[model] for model in steering]
    margins = torch.stack([search.task.margin(s, search.task.aim(s, 0)) for s in scores], 1)
    typical = margins.abs().median(0).values.clamp_min(1e-12)
    lowest = margins / typical
    # A model with fewer neurons is as a rule both cheaper to run and easier to move.
    sizes = margins.new_tensor([search.seeds.coverage[model].neurons + 1 for model in steering])
    handicap = (sizes / sizes.min()).log()
    tries = torch.zeros_like(margins, dtype=torch.long)
    paired = torch.zeros_like(search.found)

    while True:
        retried = lowest.clamp_min(0) + effort.fatigue * tries
        outlooks = torch.where(tries == 0, lowest - FRESH_HOPE, retried)
        spent = tries.sum(1) * steps
        outlook, leads = (outlooks + handicap * (spent == 0)[:, None]).min(1)
        wanted = ~search.found & (spent < budget) & ((outlook < effort.reach) | (spent == 0))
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
        descent = Descent(search, rows, steering[lead], partner, rank)
        descent.run(length, effort.choices, effort.patience)
        lowest[rows, lead] = lowest[rows, lead].minimum(descent.lowest / typical[lead])
        tries[rows, lead] += 1
        paired[rows] |= descent.overshot

    if not search.settings.max_iterations:
        lead = int(sizes.argmin())
        rows = where(~search.found & ~paired & (tries[:, lead] > 0))
        sample_edits(
            search, steering[lead], rows, lowest[rows, lead] * typical[lead], effort.attempts
        )


def _ask_the_others(search: Search) -> None:
    """Models are asked only where a lead flips, so one that never leads could fail unseen."""
    if len(search.ensemble.steering) < len(search.ensemble.models):
        for _ in range(0 if search.settings.max_iterations else UNSTEERED_TRIES):
            if len(rows := search.open_rows()):
                search.submit(rows, search.constraint.sample(search.seeds.x[rows], search.rng))


def _push_outputs(search: Search) -> None:
    """Values have no margin to rank by, so each model leads on each output and side in turn."""
    steering, effort = search.ensemble.steering, EFFORTS[search.settings.effort]
    steps = effort.stretch * search.constraint.steps
    turns = len(steering) * search.task.aims(min(search.seeds.scores[0].shape[1], MOST_OUTPUTS))
    budget = search.settings.max_iterations or max(effort.attempts, turns) * steps
    for attempt, spent in enumerate(range(0, budget, steps)):
        if not len(rows := search.open_rows()):
            return
        rank, lead = divmod(attempt, len(steering))
        descent = Descent(search, rows, steering[lead], _partner(steering, lead, rank), rank)
        descent.run(min(steps, budget - spent), effort.choices, effort.patience)


def _largest(teams: Tensor) -> Tensor:
    """The commonest row."""
    kinds, sizes = np.unique(teams.cpu().numpy(), axis=0, return_counts=True)
    return teams.new_tensor(kinds[sizes.argmax()])


def _partner(steering: list[int], lead: int, turn: int) -> int | None:
    others = steering[:lead] + steering[lead + 1 :]
    return others[turn % len(others)] if others else None


def _simplify(search: Search) -> None:
    """Replace findings with smaller ones for as long as that works."""
    rows = where(search.found)
    for _ in range(SIMPLIFICATIONS):
        if not len(rows):
            return
        offer = search.constraint.simplify(search.seeds.x[rows], search.best[rows], search.rng)
        if offer is None or not len(offer[0]):
            return
        rows, edits = rows[offer[0]], offer[1]
        kept = where(search.task.splits(search.judge(rows, edits)[1]))
        rows, edits = rows[kept], edits[kept]
        search.keep(rows, edits, cost=(edits.x != search.seeds.x[rows]).flatten(1).sum(1))
        rows = rows.unique()

"""Part models that crossed the boundary in the same step: one of them crossed it first."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits
from deepxplore_py.search.state import Search, where

BISECTIONS = 4
HOVERS = 12


def split(
    search: Search, rows: Tensor, inside: Edits, outside: Edits, lead: int, aim: Tensor
) -> None:
    """Search the line from edits where `lead` keeps its answer to edits where all have left it.

    Bisection parts distinct models. A model and its int8 build have all but the same boundary, and
    bisection would end in a tie. So it then hovers just clear of the boundary, on either side by
    turns, while random rounding makes each try a new one.
    """
    task, edge = search.task, search.task.edge
    if edge is None or not len(rows):
        return
    share = torch.full((len(rows),), 0.5, device=rows.device)
    slope = None
    for index in range(BISECTIONS + HOVERS):
        edits = search.constraint.blend(search.seeds.x[rows], inside, outside, share, search.rng)
        if edits is None:
            return
        scores = search.ensemble.ask_one(lead, edits.x)
        search.submit(rows, edits, (lead, scores))
        margin = task.margin(scores, aim)
        going = where(~search.found[rows])
        if not len(going):
            return
        rows, inside, outside = rows[going], inside[going], outside[going]
        aim, share, margin = aim[going], share[going], margin[going]
        if index < BISECTIONS:
            share = share + margin.sign() * 0.25 / 2**index
            continue
        if slope is None:
            near, far = (search.ensemble.ask_one(lead, end.x) for end in (inside, outside))
            slope = (task.margin(near, aim) - task.margin(far, aim)).clamp_min(edge)
        else:
            slope = slope[going]
        wanted = (-1) ** index * edge * (0.5 + search.rng.uniform(len(rows)) ** 3)
        share = (share + (margin - wanted) / slope).clamp(0, 1)

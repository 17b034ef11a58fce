"""Part models that crossed the boundary in the same step: one of them crossed it first."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits
from deepxplore_py.search.hunt import Hunt, where

BISECTIONS = 4
HOVERS = 12


def split(hunt: Hunt, rows: Tensor, inside: Edits, outside: Edits, lead: int, aim: Tensor) -> None:
    """Search the line from edits where `lead` keeps its answer to edits where all have left it.

    Bisection parts distinct models. A model and its int8 build have all but the same boundary, and
    bisection would end in a tie. So it then hovers just clear of the boundary, on either side by
    turns, while random rounding makes each try a new one.
    """
    oracle, edge = hunt.oracle, hunt.oracle.edge
    if edge is None or not len(rows):
        return
    share = torch.full((len(rows),), 0.5, device=rows.device)
    slope = None
    for index in range(BISECTIONS + HOVERS):
        edits = hunt.constraint.blend(hunt.seeds.x[rows], inside, outside, share, hunt.rng)
        if edits is None:
            return
        scores = hunt.panel.ask_one(lead, edits.x)
        hunt.submit(rows, edits, (lead, scores))
        margin = oracle.margin(scores, aim)
        going = where(~hunt.found[rows])
        if not len(going):
            return
        rows, inside, outside = rows[going], inside[going], outside[going]
        aim, share, margin = aim[going], share[going], margin[going]
        if index < BISECTIONS:
            share = share + margin.sign() * 0.25 / 2**index
            continue
        if slope is None:
            near, far = (hunt.panel.ask_one(lead, end.x) for end in (inside, outside))
            slope = (oracle.margin(near, aim) - oracle.margin(far, aim)).clamp_min(edge)
        else:
            slope = slope[going]
        wanted = (-1) ** index * edge * (0.5 + hunt.rng.uniform(len(rows)) ** 3)
        share = (share + (margin - wanted) / slope).clamp(0, 1)

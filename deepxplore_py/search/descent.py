"""Push one model over its decision boundary, and see whether the others follow."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits, Step
from deepxplore_py.constraints.base import per_row, unit_rms
from deepxplore_py.models import Activations
from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.lure import Lure, choose_lure
from deepxplore_py.search.split import split

MOMENTUM = 0.75
NEAR = 0.15
"""A share of the median margin, within which a descent goes on whatever its pace."""


def advance(
    hunt: Hunt,
    seeds: Tensor,
    edits: Edits,
    gradient: Tensor,
    step: Step,
    measure: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Edits, Tensor | None]:
    """One step down a gradient. Where the constraint offers a choice, `measure(rows, x)` decides.

    Returns the new edits, and their measure if it was taken.
    """
    candidates = hunt.constraint.propose(seeds, edits, gradient, step)
    choices = len(candidates) // len(edits)
    if choices == 1:
        return candidates, None
    rows = torch.arange(len(edits), device=seeds.device)
    least, choice = measure(rows.repeat_interleave(choices), candidates.x).view(-1, choices).min(1)
    return candidates[rows * choices + choice], least


class Descent:
    """One attempt on some seeds, led by one model. A `partner` is steered the opposite way."""

    def __init__(self, hunt: Hunt, rows: Tensor, lead: int, partner: int | None, rank: int) -> None:
        self.hunt, self.rows, self.lead, self.partner = hunt, rows, lead, partner
        self.restart = rank > 0
        self.seeds = hunt.seeds.x[rows]
        scores = hunt.seeds.scores[rows, lead]
        self.aim = hunt.oracle.aim(scores, rank)
        self.start = hunt.oracle.margin(scores, self.aim)
        self.lowest = self.start.clone()
        """The least margin reached, which tells how promising another attempt is."""
        self.overshot = torch.zeros_like(rows, dtype=torch.bool)
        """Where all the models crossed together."""
        self.lure = None
        if hunt.settings.lambda2:
            self.lure = choose_lure(hunt.seeds.coverage[lead], len(rows), hunt.rng, near=True)
        # The last edits on either side of the boundary.
        self._inside = hunt.constraint.start(self.seeds)
        self._outside = hunt.constraint.start(self.seeds)

    def run(self, steps: int, choices: int) -> None:
        hunt = self.hunt
        live = torch.arange(len(self.rows), device=self.rows.device)
        edits, margin = hunt.constraint.start(self.seeds), self.start
        direction = self._steer(live, edits.x)[1]
        for index in range(steps):
            before, previous, left = edits, margin, steps - index - 1
            step = Step(index, self.restart, choices, hunt.rng)
            measure = partial(self._margin, live)
            edits, measured = advance(hunt, self.seeds[live], edits, direction, step, measure)
            gradient = None
            if measured is not None:
                margin = measured
            elif left:  # The next step's gradient brings this step's margin for free.
                margin, gradient = self._steer(live, edits.x)
            else:
                margin = measure(slice(None), edits.x)
            going = self._review(live, before, edits, previous, margin)
            going = where(going & self._within_reach(previous, margin, left) if index else going)
            if not left or not len(going):
                break
            live, edits, margin = live[going], edits[going], margin[going]
            gradient = self._steer(live, edits.x)[1] if gradient is None else gradient[going]
            if hunt.constraint.dense and index:
                gradient.add_(direction[going], alpha=MOMENTUM)
            direction = gradient

        rows = where(self.overshot & ~hunt.found[self.rows])
        inside, outside = self._inside[rows], self._outside[rows]
        split(hunt, self.rows[rows], inside, outside, self.lead, self.aim[rows])

    def _review(
        self, live: Tensor, before: Edits, edits: Edits, previous: Tensor, margin: Tensor
    ) -> Tensor:
        """Ask all models wherever the lead has crossed. Returns which rows go on."""
        hunt = self.hunt
        self.lowest[live] = self.lowest[live].minimum(margin)
        going = torch.ones_like(margin, dtype=torch.bool)
        asked = where(going if hunt.oracle.edge is None else margin < 0)
        if not len(asked):
            return going
        rows = self.rows[live[asked]]
        scores = hunt.submit(rows, edits[asked])
        going[asked] = ~hunt.found[rows]
        if hunt.oracle.edge is None or len(hunt.panel.models) == 1:
            return going

        entered = asked[going[asked] & (previous[asked] >= 0)]
        self._inside[live[entered]] = before[entered]
        aim = self.aim[live[asked]]
        margins = torch.stack([hunt.oracle.margin(model, aim) for model in scores.unbind(1)])
        together = asked[going[asked] & (margins < 0).all(0)]
        self._outside[live[together]] = edits[together]
        self.overshot[live[together]] = True
        if self.partner is None:
            going[together] = False
        return going

    def _within_reach(self, previous: Tensor, margin: Tensor, left: int) -> Tensor:
        """Where the boundary is near, or the steps that are left would reach it at this pace."""
        if self.partner is not None or self.hunt.oracle.edge is None:
            return torch.ones_like(margin, dtype=torch.bool)
        return margin <= left * (previous - margin).clamp_min(0) + NEAR * self.start.median()

    def _margin(self, live: Tensor, rows: Tensor | slice, x: Tensor) -> Tensor:
        return self.hunt.oracle.margin(self.hunt.panel.ask_one(self.lead, x), self.aim[live[rows]])

    def _steer(self, live: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The lead's margin, and the gradient to descend."""
        margin, gradient = self._gradient(self.lead, live, x, self.lure)
        if self.partner is None:
            return margin, gradient
        other_margin, other = self._gradient(self.partner, live, x, None)
        # Similar models have similar gradients. What parts them is the small difference, so it
        # gets as much weight as the move towards the boundary that they share.
        direction = unit_rms(gradient - other)
        if self.hunt.oracle.edge is not None:
            side = (margin.sign() + other_margin.sign()) / 2
            direction += per_row(side, x) * unit_rms(gradient + other)
        return margin, direction

    def _gradient(
        self, model: int, live: Tensor, x: Tensor, lure: Lure | None
    ) -> tuple[Tensor, Tensor]:
        oracle, aim = self.hunt.oracle, self.aim[live]

        def objective(rows: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
            margin = oracle.margin(logits, aim[rows])
            if lure is None or neurons is None:
                return margin
            # In proportion to the margin, so that λ2 means the same at any scale of logits.
            weight = self.hunt.settings.lambda2 * self.start[live[rows]].abs()
            return margin - weight * lure.value(live[rows], neurons.scaled())

        layer = lure.layer if lure else None
        logits, gradient = self.hunt.panel.gradient(model, x, objective, layer)
        return oracle.margin(logits, aim), gradient

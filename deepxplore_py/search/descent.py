"""Push one model over its decision boundary, and see whether the others follow."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits, Step
from deepxplore_py.constraints.base import per_row, unit_rms
from deepxplore_py.data import units
from deepxplore_py.models import Activations
from deepxplore_py.search.hunt import Hunt, where
from deepxplore_py.search.lure import Lure, choose_lure
from deepxplore_py.search.split import split

MOMENTUM = 0.75
LUCK = 0.05
"""A share of the median margin by which a step may outdo the one before."""


def best_of(values: Tensor, count: int) -> Tensor:
    """For each of `count` rows, whose candidates stand in a row, the one with the least value."""
    choices = values.view(count, -1)
    return choices.argmin(1) + torch.arange(0, len(values), choices.shape[1], device=values.device)


class Descent:
    """One attempt on some seeds, led by one model. A `partner` is steered away from it."""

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

    def run(self, steps: int, choices: int, patience: float) -> None:
        hunt = self.hunt
        live = torch.arange(len(self.rows), device=self.rows.device)
        edits, margin = hunt.constraint.start(self.seeds), self.start
        direction = torch.zeros((), device=live.device)
        for index in range(steps):
            before, previous, gradient = edits, margin, self._steer(live, edits.x)
            follows = hunt.constraint.dense and index > 1
            direction = gradient.add(direction, alpha=MOMENTUM) if follows else gradient
            step = Step(index, self.restart, choices, hunt.rng)
            edits, scores, margin = self._advance(live, edits, direction, step)
            going = self._review(live, before, edits, scores, previous, margin)
            if index and self.partner is None and hunt.oracle.edge is not None:
                # A step that overshot, or met a dead neuron, gains less than the next one may.
                promised = (gradient * (units(before.x) - units(edits.x))).flatten(1).sum(1)
                pace = promised.maximum(previous - margin).clamp_min(0)
                ahead = patience * hunt.constraint.ahead(index, steps - index - 1)
                going &= margin <= ahead * (pace + LUCK * self.start.median())
            going = where(going)
            if not len(going):
                break
            live, edits, margin = live[going], edits[going], margin[going]
            direction = direction[going]

        rows = where(self.overshot & ~hunt.found[self.rows])
        inside, outside = self._inside[rows], self._outside[rows]
        split(hunt, self.rows[rows], inside, outside, self.lead, self.aim[rows])

    def _advance(
        self, live: Tensor, edits: Edits, gradient: Tensor, step: Step
    ) -> tuple[Edits, Tensor, Tensor]:
        """One step down the gradient, with the lead's scores and margin there."""
        hunt = self.hunt
        candidates = hunt.constraint.propose(self.seeds[live], edits, gradient, step)
        tried = live.repeat_interleave(len(candidates) // len(live))
        scores = hunt.panel.ask_one(self.lead, candidates.x)
        margin = hunt.oracle.margin(scores, self.aim[tried])
        best = slice(None) if len(tried) == len(live) else best_of(margin, len(live))
        return candidates[best], scores[best], margin[best]

    def _review(
        self,
        live: Tensor,
        before: Edits,
        edits: Edits,
        led: Tensor,
        previous: Tensor,
        margin: Tensor,
    ) -> Tensor:
        """Ask the other models where a steered one may have crossed. Returns which rows go on."""
        hunt = self.hunt
        self.lowest[live] = self.lowest[live].minimum(margin)
        going = torch.ones_like(margin, dtype=torch.bool)
        unsure = hunt.oracle.edge is None or self.partner is not None
        asked = where(going if unsure else margin < 0)
        if not len(asked):
            return going
        rows = self.rows[live[asked]]
        scores = hunt.submit(rows, edits[asked], (self.lead, led[asked]))
        going[asked] = ~hunt.found[rows]
        if hunt.oracle.edge is None or len(hunt.panel.models) == 1:
            return going

        entered = asked[going[asked] & (previous[asked] >= 0) & (margin[asked] < 0)]
        self._inside[live[entered]] = before[entered]
        aim = self.aim[live[asked]]
        margins = torch.stack([hunt.oracle.margin(model, aim) for model in scores.unbind(1)])
        together = asked[going[asked] & (margins < 0).all(0)]
        self._outside[live[together]] = edits[together]
        self.overshot[live[together]] = True
        if self.partner is None:
            going[together] = False
        return going

    def _steer(self, live: Tensor, x: Tensor) -> Tensor:
        """The gradient to descend."""
        margin, gradient = self._gradient(self.lead, live, x, self.lure)
        if self.partner is None:
            return gradient
        other_margin, other = self._gradient(self.partner, live, x, None)
        # Similar models have similar gradients. What parts them is the small difference, so it
        # gets as much weight as the move towards the boundary that they share.
        direction = unit_rms(gradient - other)
        if self.hunt.oracle.edge is not None:
            # Either may cross first, and it is easier to widen their difference than to reverse it.
            direction *= per_row(torch.where(margin <= other_margin, 1, -1), x)
            side = (margin.sign() + other_margin.sign()) / 2
            direction += per_row(side, x) * unit_rms(gradient + other)
        return direction

    def _gradient(
        self, model: int, live: Tensor, x: Tensor, lure: Lure | None
    ) -> tuple[Tensor, Tensor]:
        oracle, aim = self.hunt.oracle, self.aim[live]

        def objective(rows: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
            margin = oracle.soft_margin(logits, aim[rows])
            if lure is None or neurons is None:
                return margin
            # In proportion to the margin, so that λ2 means the same at any scale of logits.
            weight = self.hunt.settings.lambda2 * self.start[live[rows]].abs()
            return margin - weight * lure.value(live[rows], neurons.scaled())

        layer = lure.layer if lure else None
        logits, gradient = self.hunt.panel.gradient(model, x, objective, layer)
        return oracle.margin(logits, aim), gradient

"""Push one model over its decision boundary, and see whether the others follow."""

import torch
from torch import Tensor

from deepxplore_py.constraints import Edits, Step
from deepxplore_py.constraints.base import per_row, unit_rms
from deepxplore_py.models import Activations
from deepxplore_py.search.state import Search, crossed, where
from deepxplore_py.search.strategies.split import split
from deepxplore_py.search.strategies.targets import NeuronTarget, choose_target
from deepxplore_py.spaces import units
from deepxplore_py.tasks import Scores

MOMENTUM = 0.75
LUCK = 0.05
"""A share of the median margin by which a step may outdo the one before."""


def best_of(values: Tensor, count: int) -> Tensor:
    """For each of `count` rows, whose candidates stand in a row, the one with the least value."""
    choices = values.view(count, -1)
    return choices.argmin(1) + torch.arange(0, len(values), choices.shape[1], device=values.device)


class Descent:
    """One attempt on some seeds, led by one model. A `partner` is steered away from it."""

    def __init__(
        self, search: Search, rows: Tensor, lead: int, partner: int | None, rank: int
    ) -> None:
        self.search, self.rows, self.lead, self.partner = search, rows, lead, partner
        shapes = [scores.shape for scores in search.seeds.scores]
        if partner is not None and shapes[partner] != shapes[lead]:
            self.partner = None  # One aim would not fit both.
        self.restart = rank > 0
        self.seeds = search.seeds.x[rows]
        scores = search.seeds.scores[lead][rows]
        self.aim = search.task.aim(scores, rank)
        if not self.restart:
            self._follow(slice(None), search.seeds.scores.rows(rows))
        self.start = search.task.margin(scores, self.aim)
        self.lowest = self.start.clone()
        """The least margin reached, which tells how promising another attempt is."""
        self.overshot = torch.zeros_like(rows, dtype=torch.bool)
        """Where all the models crossed together."""
        self.target = None
        if search.settings.lambda2:
            self.target = choose_target(
                search.seeds.coverage[lead], len(rows), search.rng, near=True
            )
        # The last edits on either side of the boundary.
        self._inside = search.constraint.start(self.seeds)
        self._outside = search.constraint.start(self.seeds)

    def run(self, steps: int, choices: int, patience: float) -> None:
        search = self.search
        live = torch.arange(len(self.rows), device=self.rows.device)
        edits, margin = search.constraint.start(self.seeds), self.start
        direction = torch.zeros((), device=live.device)
        for index in range(steps):
            before, previous, gradient = edits, margin, self._steer(live, edits.x)
            follows = search.constraint.dense and index > 1
            direction = gradient.add(direction, alpha=MOMENTUM) if follows else gradient
            step = Step(index, self.restart, choices, search.rng)
            edits, scores, margin = self._advance(live, edits, direction, step)
            going = self._review(live, before, edits, scores, previous, margin)
            if index and self.partner is None and search.task.edge is not None:
                # A step that overshot, or met a dead neuron, gains less than the next one may.
                promised = (gradient * (units(before.x) - units(edits.x))).flatten(1).sum(1)
                pace = promised.maximum(previous - margin).clamp_min(0)
                ahead = patience * search.constraint.ahead(index, steps - index - 1)
                going &= margin <= ahead * (pace + LUCK * self.start.median())
            going = where(going)
            if not len(going):
                break
            live, edits, margin = live[going], edits[going], margin[going]
            direction = direction[going]

        rows = where(self.overshot & ~search.found[self.rows])
        inside, outside = self._inside[rows], self._outside[rows]
        split(search, self.rows[rows], inside, outside, self.lead, self.aim[rows])

    def _advance(
        self, live: Tensor, edits: Edits, gradient: Tensor, step: Step
    ) -> tuple[Edits, Tensor, Tensor]:
        """One step down the gradient, with the lead's scores and margin there."""
        search = self.search
        candidates = search.constraint.propose(self.seeds[live], edits, gradient, step)
        tried = live.repeat_interleave(len(candidates) // len(live))
        scores = search.ensemble.ask_one(self.lead, candidates.x)
        margin = search.task.margin(scores, self.aim[tried])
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
        search = self.search
        self.lowest[live] = self.lowest[live].minimum(margin)
        going = torch.ones_like(margin, dtype=torch.bool)
        unsure = search.task.edge is None or self.partner is not None
        asked = where(going if unsure else crossed(margin))
        if not len(asked):
            return going
        rows = self.rows[live[asked]]
        scores = search.submit(rows, edits[asked], (self.lead, led[asked]))
        going[asked] = ~search.found[rows]
        self._follow(live[asked], scores)
        if search.task.edge is None or len(search.ensemble.models) == 1:
            return going

        entered = asked[going[asked] & (previous[asked] >= 0) & (margin[asked] < 0)]
        self._inside[live[entered]] = before[entered]
        aim = self.aim[live[asked]]
        margins = torch.stack([search.task.margin(model, aim) for model in scores])
        together = asked[going[asked] & (margins < 0).all(0)]
        self._outside[live[together]] = edits[together]
        self.overshot[live[together]] = True
        if self.partner is None:
            going[together] = False
        return going

    def _follow(self, live: Tensor | slice, scores: Scores) -> None:
        """Where there is no boundary to cross, widen the difference that there is by now."""
        search = self.search
        if search.task.edge is not None:
            return
        other = scores[(self.lead + 1) % len(scores) if self.partner is None else self.partner]
        if len(scores) == 1:
            other = search.seeds.scores[0][self.rows[live]]
        self.aim[live] = search.task.follow(self.aim[live], scores[self.lead], other)

    def _steer(self, live: Tensor, x: Tensor) -> Tensor:
        """The gradient to descend."""
        margin, gradient = self._gradient(self.lead, live, x, self.target)
        if self.partner is None:
            return gradient
        other_margin, other = self._gradient(self.partner, live, x, None)
        # Similar models have similar gradients. What parts them is the small difference, so it
        # gets as much weight as the move towards the boundary that they share.
        direction = unit_rms(gradient - other)
        if self.search.task.edge is not None:
            # Either may cross first, and it is easier to widen their difference than to reverse it.
            direction *= per_row(torch.where(margin <= other_margin, 1, -1), x)
            side = (margin.sign() + other_margin.sign()) / 2
            direction += per_row(side, x) * unit_rms(gradient + other)
        return direction

    def _gradient(
        self, model: int, live: Tensor, x: Tensor, target: NeuronTarget | None
    ) -> tuple[Tensor, Tensor]:
        task, aim = self.search.task, self.aim[live]

        def objective(rows: slice, logits: Tensor, neurons: Activations | None) -> Tensor:
            margin = task.soft_margin(logits, aim[rows])
            if target is None or neurons is None:
                return margin
            # In proportion to the margin, so that λ2 means the same at any scale of logits.
            weight = self.search.settings.lambda2 * self.start[live[rows]].abs()
            return margin - weight * target.value(live[rows], neurons.scaled())

        layer = target.layer if target else None
        logits, gradient = self.search.ensemble.gradient(model, x, objective, layer)
        return task.margin(logits, aim), gradient

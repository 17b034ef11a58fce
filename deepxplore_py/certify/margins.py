"""How far the decision boundary is at most: the distance to a counterexample that was found."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from deepxplore_py.data import units
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import Model, Whitebox
from deepxplore_py.models.graph import slack

Norm = Literal["l2", "linf"]

STEPS = 36
_PULL = {"l2": (0.7, 0.03), "linf": (1.0, 0.05)}
"""The first and last step along the boundary, as a share of the distance."""
_SCOUTING_STEPS = 3
_LANDINGS = (0.0003, 0.002, 0.01)
"""By how much the last steps overshoot the boundary."""
_STRETCHES = (1.02, 1.1, 1.3, 2.0, 4.0, 16.0)
_DEEPFOOL_RIVALS = 9
_DEEPFOOL_OVERSHOOT = 1.02
_TABLE_ROOM = 1e4
"""Features move by at most this many times the largest one, so that none overflows."""


@dataclass(frozen=True)
class Margins:
    label: Tensor
    """The model's own label for each input."""
    distance: Tensor
    """To the witness, in float64; infinite where none was found."""
    witness: Tensor
    """Inputs in units that the model's runtime labels otherwise; the input where there is none."""


def margins(
    model: Model,
    x: Tensor,
    *,
    norm: Norm = "l2",
    method: Literal["projection", "deepfool"] = "projection",
    steps: int = STEPS,
) -> Margins:
    """For each input of a batch, a nearby one with another label. Pixels stay within 0..1.

    "projection" slides along the boundary toward the input, with `steps` gradient calls.
    "deepfool" stops where it first crosses, after at most `steps` rounds of one call per class.
    """
    if norm not in _PULL or method not in ("projection", "deepfool") or steps < 1:
        raise UsageError(
            "Margins take norm='l2' or 'linf', method='projection' or 'deepfool', and steps >= 1."
        )
    if not isinstance(model, Whitebox) or model.kind == "values":
        raise ModelError(f"Margins need a classifier with gradients, and {model.name} is none.")
    x = units(x).detach()
    search = _Search(model, x, model.predict(x).argmax(1), norm)
    if len(x):
        search.stretch((_project if method == "projection" else _deepfool)(search, steps))
    return search.judged()


def length(change: Tensor, norm: Norm) -> Tensor:
    flat = change.flatten(1)
    return flat.norm(dim=1) if norm == "l2" else flat.abs().amax(1)


@dataclass(frozen=True)
class _Tangent:
    """The label's lead over one rival class, and its slope, at some change of the inputs."""

    change: Tensor
    rival: Tensor
    lead: Tensor
    slope: Tensor


class _Search:
    """Some inputs, and the least change seen so far that flips each. Changes are flat."""

    def __init__(self, model: Whitebox, x: Tensor, label: Tensor, norm: Norm) -> None:
        self.model, self.x, self.label, self.norm = model, x, label, norm
        flat = x.flatten(1)
        self.best = torch.zeros_like(flat)
        self.least = flat.new_full((len(x),), math.inf)
        reach = _TABLE_ROOM * (1 + length(x, "linf")[:, None])
        self.room = (-flat, 1 - flat) if x.ndim == 4 else (-reach, reach)

    def inputs(self, change: Tensor) -> Tensor:
        moved = self.x + change.view(self.x.shape)
        return moved.clamp_(0, 1) if moved.ndim == 4 else moved

    def tangent(self, change: Tensor, rival: Tensor | int) -> _Tangent:
        """One gradient call. A rival is a class for each input, or a rank among the others."""
        chosen = torch.empty_like(self.label) if isinstance(rival, int) else rival

        def lead(rows: slice, logits: Tensor, _: object = None) -> Tensor:
            label = self.label[rows, None]
            if isinstance(rival, int):
                others = logits.detach().scatter(1, label, -math.inf)
                chosen[rows] = others.topk(rival + 1).indices[:, -1]
            return (logits.gather(1, label) - logits.gather(1, chosen[rows, None].clone()))[:, 0]

        logits, slope = self.model.gradient(self.inputs(change), lead)
        self._keep(change, logits)
        aim = lead(slice(None), logits) + slack(logits)[:, 0]
        return _Tangent(change, chosen, aim.to(change.dtype), slope.flatten(1).to(change.dtype))

    def _keep(self, change: Tensor, scores: Tensor) -> None:
        # A witness must win by more than rounding, or another batch size could undo it.
        behind = scores.amax(1, keepdim=True) - scores.gather(1, self.label[:, None])
        size = length(change, self.norm).where((behind > slack(scores) / 2)[:, 0], math.inf)
        self.best = change.where((size < self.least)[:, None], self.best)
        self.least = self.least.minimum(size)

    def way(self, slope: Tensor) -> Tensor:
        """The direction of steepest ascent in the search's norm."""
        return slope if self.norm == "l2" else slope.sign()

    def land(self, at: _Tangent, start: Tensor, overshoot: float = 0.0) -> Tensor:
        """The point nearest to `start` on the tangent's boundary, within the room."""
        need = at.lead + (at.slope * (start - at.change)).sum(1)
        if overshoot:
            need = need + overshoot * (at.slope * at.change).sum(1).abs()
        way = self.way(at.slope)
        rate, end, free = at.slope * way, start, start
        stride = torch.zeros_like(need)[:, None]
        for _ in range(3):  # Newton's method: clipped pixels drop out of the rate.
            left = need + (at.slope * (end - start)).sum(1)
            stride = stride + (left / (rate * (end == free)).sum(1)).nan_to_num_(0, 0, 0)[:, None]
            free = start.addcmul(stride, way, value=-1)
            end = free.clamp(*self.room)
        return end

    def slide(self, at: _Tangent, pull: float) -> Tensor:
        """Step to where the boundary seems nearer to the input, and land on it again."""
        if self.norm == "l2":
            return self.land(at, at.change * (1 - pull))
        radius = length(at.change, "linf")[:, None]
        moved = at.change.addcmul(radius, at.slope.sign(), value=-pull)
        return self.land(at, moved.clamp_(-radius, radius).clamp_(*self.room))

    def stretch(self, change: Tensor) -> None:
        """Where the search has not crossed the boundary, go on in the direction it took."""
        for factor in _STRETCHES:
            rows = self.least.isinf()
            if not rows.any():
                return
            rest = self.part(rows)
            longer = (change[rows] * factor).clamp(*rest.room)
            rest._keep(longer, self.model.scores(self.model.predict(rest.inputs(longer))))
            self.best[rows], self.least[rows] = rest.best, rest.least

    def part(self, rows: Tensor) -> "_Search":
        return _Search(self.model, self.x[rows], self.label[rows], self.norm)

    def judged(self) -> Margins:
        outputs = self.model.predict(self.inputs(self.best))
        found = self.least.isfinite() & (
            outputs.amax(1) > outputs.gather(1, self.label[:, None])[:, 0]
        )
        witness = self.inputs(self.best * found[:, None])
        distance = length(witness.double() - self.x.double(), self.norm)
        return Margins(self.label, distance.where(found, math.inf), witness)


def _nearest(changes: list[Tensor], norm: Norm) -> tuple[Tensor, Tensor]:
    """An index into the stacked changes that picks each input's least one that is not zero."""
    sizes = torch.stack([length(change, norm) for change in changes])
    choice = sizes.where(sizes > 0, math.inf).argmin(0)
    return choice, torch.arange(len(choice), device=choice.device)


def _project(search: _Search, steps: int) -> Tensor:
    """Scout the likeliest rival classes, then follow the boundary with the nearest of them."""
    first, last = _PULL[search.norm]
    scouting = min(_SCOUTING_STEPS, steps)
    landings = _LANDINGS[max(0, len(_LANDINGS) - (steps - scouting) // 3) :]
    zero, changes, rivals = torch.zeros_like(search.best), [], []
    for rank in range(max(1, min(steps // (3 * scouting), 4, search.model.outputs - 1))):
        at = search.tangent(zero, rank)
        change = search.land(at, zero)
        for _ in range(scouting - 1):
            change = search.slide(search.tangent(change, at.rival), first / 2)
        changes.append(change)
        rivals.append(at.rival)
    nearest = _nearest(changes, search.norm)
    change, rival = torch.stack(changes)[nearest], torch.stack(rivals)[nearest]
    sliding = steps - len(changes) * scouting - len(landings)
    for step in range(sliding):
        pull = last + (first - last) * (1 - (step + 1) / sliding) ** 2
        change = search.slide(search.tangent(change, rival), pull)
    for overshoot in landings:
        change = search.land(search.tangent(change, 0), change, overshoot)
    return change


def _deepfool(search: _Search, steps: int) -> Tensor:
    """Moosavi-Dezfooli, Fawzi and Frossard (2016): step to the nearest linearised boundary."""
    change = torch.zeros_like(search.best)
    for _ in range(steps):
        rows = search.least.isinf()
        if not rows.any():
            break
        rest, start, moves = search.part(rows), change[rows], []
        for rank in range(min(_DEEPFOOL_RIVALS, search.model.outputs - 1)):
            at = rest.tangent(start, rank)
            way = rest.way(at.slope)
            moves.append(way * (-at.lead / (at.slope * way).sum(1)).nan_to_num(0, 0, 0)[:, None])
        move = torch.stack(moves)[_nearest(moves, search.norm)]
        change[rows] = (start + _DEEPFOOL_OVERSHOOT * move).clamp(*rest.room)
        search.best[rows], search.least[rows] = rest.best, rest.least
    return change

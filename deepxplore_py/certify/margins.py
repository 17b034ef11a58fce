"""How far the decision boundary is at most: the distance to a counterexample that was found."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import Model, Whitebox
from deepxplore_py.models.graph import exact_units, slack
from deepxplore_py.spaces import units

Norm = Literal["l2", "linf"]

NO_LABEL = -1
"""The label of an input on which a model gives NaN or raises."""
STEPS = 36
_LAST_PULL = {"l2": 0.02, "linf": 0.05}
"""Steps along the boundary shrink from the whole distance to this share of it."""
_SCOUTING_STEPS = 3
_MOST_RIVALS = 4
_QUICK_RIVALRY = 2.0
"""A quick search scouts no class that trails by more than this many times the runner-up's gap."""
_ANGLE, _QUICK_ANGLE = 0.03, 0.1
"""A search ends where the slope is within this angle of the change. Half its square is lost."""
_FAR_LEAD = 1.0
_OVERTIME = 6
"""More steps for an input whose label has never flipped, and still leads by `_FAR_LEAD` logits."""
_ASTRAY = 1.1
"""A step has gone astray if it ends this many times as far away as a known flip."""
_RETREAT = 0.75
"""It then starts again short of that flip, by this share of a step."""
_LANDINGS = {"l2": (), "linf": (0.0003, 0.002, 0.01)}
"""By how much the last steps overshoot the boundary. In L2, stretching a change does as well."""
_STRETCHES = 11
_LEAST_STRETCH = 0.0005
_DEEPFOOL_RIVALS = 9
_DEEPFOOL_OVERSHOOT = 1.02
_UNBOUNDED_ROOM = 1e4
"""Unbounded values move by at most this many times the largest one, so that none overflows."""


@dataclass(frozen=True)
class Margins:
    label: Tensor
    """The model's own label for each input, or `NO_LABEL`."""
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
    quick: bool = False,
) -> Margins:
    """For each input of a batch, a nearby one with another label, within the space's bounds.

    "projection" slides along the boundary toward the input, with at most `steps` gradient calls,
    and a few more for an input that is still far from it. `quick` settles for about 0.5% more.
    "deepfool" stops where it first crosses, after at most `steps` rounds of one call per class.
    """
    if norm not in _LAST_PULL or method not in ("projection", "deepfool") or steps < 1:
        raise UsageError(
            "Margins take norm='l2' or 'linf', method='projection' or 'deepfool', and steps >= 1."
        )
    if not isinstance(model, Whitebox) or not model.task.certifiable:
        raise ModelError(f"Margins need a classifier with gradients, and {model.name} is none.")
    x = units(x).detach()
    outputs = model.attempt(x)
    labels, answered = outputs.argmax(1), ~outputs[:, 0].isnan()
    # No distance leads from an input with a missing value.
    rows = _indices(answered & x.flatten(1).isfinite().all(1))
    search, scores = _Search.around(model, x[rows], labels[rows], norm), model.scores(outputs[rows])
    change = (
        _deepfool(search, steps) if method == "deepfool" else _project(search, scores, steps, quick)
    )
    seen = search.least.clone()
    search.stretch(change, scores)
    found, witness = search.judged(search.least == seen)
    witness, rows = x.index_copy(0, rows, witness), rows[found].cpu()
    distance = length(exact_units(witness) - exact_units(x), norm)
    distance = torch.full_like(distance, math.inf).index_put_((rows,), distance[rows])
    return Margins(labels.where(answered, NO_LABEL), distance, witness)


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


@dataclass(frozen=True)
class _Search:
    """Some inputs, and the least change seen so far that flips each. Changes are flat."""

    model: Whitebox
    norm: Norm
    x: Tensor
    label: Tensor
    room: tuple[Tensor, Tensor]
    """The limits of a change."""
    rows: Tensor
    """Each input's place in `best` and `least`, which all parts of a search share."""
    best: Tensor
    least: Tensor

    @classmethod
    def around(cls, model: Whitebox, x: Tensor, label: Tensor, norm: Norm) -> "_Search":
        flat, reach = x.flatten(1), _UNBOUNDED_ROOM * (1 + length(x, "linf")[:, None])
        bounds = model.space.bounds
        room = (bounds[0] - flat, bounds[1] - flat) if bounds else (-reach, reach)
        rows, least = torch.arange(len(x), device=x.device), flat.new_full((len(x),), math.inf)
        return cls(model, norm, x, label, room, rows, torch.zeros_like(flat), least)

    def part(self, rows: Tensor) -> "_Search":
        """The same search on the inputs at some indices."""
        fields = (self.x, self.label, self.rows, *self.room)
        x, label, places, low, high = (field.index_select(0, rows) for field in fields)
        return replace(self, x=x, label=label, rows=places, room=(low, high))

    def inputs(self, change: Tensor) -> Tensor:
        return self.model.space.clip(self.x + change.view(self.x.shape))

    def own(self) -> Tensor:
        """(inputs, classes): True at each input's label."""
        return F.one_hot(self.label, self.model.outputs).bool()

    def tangent(self, change: Tensor, barred: Tensor) -> _Tangent:
        """One gradient call. Each input's rival is its likeliest class that is not barred."""
        rival = torch.empty_like(self.label[:, None])

        def lead(rows: slice, logits: Tensor, _: object = None) -> Tensor:
            chosen = logits.detach().masked_fill(barred[rows], -math.inf).argmax(1, keepdim=True)
            rival[rows] = chosen
            return (logits.gather(1, self.label[rows, None]) - logits.gather(1, chosen))[:, 0]

        logits, slope = self.model.gradient(self.inputs(change), lead)
        self._keep(change, logits)
        aim = lead(slice(None), logits) + _slack(logits)
        return _Tangent(change, rival, aim.to(change.dtype), slope.flatten(1).to(change.dtype))

    def _lead(self, scores: Tensor) -> Tensor:
        """Of each label over the likeliest other class."""
        label = self.label[:, None]
        return scores.gather(1, label)[:, 0] - scores.scatter(1, label, -math.inf).amax(1)

    def _keep(self, change: Tensor, scores: Tensor) -> None:
        # A witness must win by more than rounding, or another batch size could undo it.
        flipped, size = self._lead(scores) < -_slack(scores) / 2, length(change, self.norm)
        nearer = _indices(flipped & (size < self.least[self.rows]))
        self.best[self.rows[nearer]], self.least[self.rows[nearer]] = change[nearer], size[nearer]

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

    def slide(self, at: _Tangent, pull: Tensor) -> Tensor:
        """Step to where the boundary seems nearer to the input, and land on it again."""
        if self.norm == "l2":
            start = at.change * (1 - pull)
        else:
            radius = length(at.change, "linf")[:, None]
            start = at.change.addcmul(radius * pull, at.slope.sign(), value=-1)
            start.clamp_(-radius, radius).clamp_(*self.room)
        end = self.land(at, start)
        # On a plateau a step goes nowhere, or far off. Then retreat from the nearest known flip.
        size = length(end, self.norm).where(length(at.slope, "l2") > 0, math.inf)
        lost = _indices(size > _ASTRAY * self.least[self.rows])
        return end.index_copy_(0, lost, self.best[self.rows[lost]] * (1 - _RETREAT * pull[lost]))

    def stretch(self, change: Tensor, scores: Tensor) -> None:
        """Lengthen each change until the runtime sees a flip, unless a nearer one is known.

        `scores` are those of the inputs. The secant through them says how much is missing, but
        too little where the lead flattens, so each attempt is bolder.
        """
        factor, first = torch.full_like(self.least, 1 + _LEAST_STRETCH), self._lead(scores)
        size = length(change, self.norm) * (1 + _LEAST_STRETCH / 10)  # Over any rounding.
        for attempt in range(_STRETCHES):
            rows = _indices(self.least > factor * size)
            if not len(rows):
                return
            rest = self.part(rows)
            longer = (change[rows] * factor[rows, None]).clamp(*rest.room)
            scores = self.model.scores(self.model.attempt(rest.inputs(longer)))
            rest._keep(longer, scores)
            left = (rest._lead(scores) + _slack(scores)).clamp_min(0)
            missing = left / (first[rows] - left).clamp_min(1e-30)
            more = (1.5 * 2**attempt * missing).clamp_min(_LEAST_STRETCH * 4**attempt)
            factor[rows] *= 1 + more.clamp_max(1)

    def judged(self, unconfirmed: Tensor) -> tuple[Tensor, Tensor]:
        """Where there is a witness, and the witnesses. The runtime confirms the unconfirmed."""
        found = self.least.isfinite()
        rest = self.part(_indices(found & unconfirmed))
        found[rest.rows] = rest._lead(self.model.attempt(rest.inputs(self.best[rest.rows]))) < 0
        return found, self.inputs(self.best * found[:, None])


def _slack(scores: Tensor) -> Tensor:
    """The rounding that a witness must outdo. A class that is ruled out has no part in it."""
    return slack(scores.where(scores > scores.amax(1, keepdim=True) - 1e3, 0))[:, 0]


def _indices(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _nearest(changes: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    """An index into (choices, inputs, size) changes: each input's least one that is not zero."""
    sizes = torch.stack([length(change, norm) for change in changes])
    choice = sizes.where(sizes > 0, math.inf).argmin(0)
    return choice, torch.arange(len(choice), device=choice.device)


def _project(search: _Search, scores: Tensor, steps: int, quick: bool) -> Tensor:
    """Scout the likeliest rival classes, then follow the boundary from the nearest of them."""
    scouting, landings = min(_SCOUTING_STEPS, steps), _LANDINGS[search.norm]
    landings = landings[max(0, len(landings) - (steps - scouting) // 3) :]
    count = max(1, min(steps // (3 * scouting), _MOST_RIVALS, search.model.outputs - 1))
    sliding = steps - count * scouting - len(landings)
    tick = 1.0001 / (scouting + sliding)  # So that rounding leaves no clock short of its end.
    pace = _Pace(tick, _QUICK_ANGLE if quick else _ANGLE)

    own = search.own()
    leads = (scores.amax(1, keepdim=True) - scores).masked_fill(own, math.inf)
    leads, rivals = leads.topk(count, largest=False)
    barred = torch.cat([own.scatter(1, rivals[:, :rank], True) for rank in range(count)])
    change = search.best.new_zeros(count, *search.best.shape)
    clock = ((leads > _QUICK_RIVALRY * leads[:, :1]) & quick).T.to(change.dtype).contiguous()
    each = search.rows.repeat(count)
    scouts = _Search.around(search.model, search.x[each], search.label[each], search.norm)
    _follow(scouts, change.flatten(0, 1), clock.view(-1), barred, scouting, pace)
    search.least[:], scout = scouts.least.view(count, len(own)).min(0)
    search.best[:] = scouts.best.view_as(change)[scout, search.rows]

    nearest = _nearest(change, search.norm)
    change = change[nearest]
    _follow(search, change, clock[nearest], own, sliding + _OVERTIME, pace)
    for overshoot in landings:
        change = search.land(search.tangent(change, own), change, overshoot)
    return change


@dataclass(frozen=True)
class _Pace:
    """Each input has a clock. As it runs from 0 to 1, the steps shorten and then end."""

    tick: float
    """By how much a step advances it, at least."""
    angle: float
    """It runs out at once if the way to the input is within this angle of the slope."""


def _follow(
    search: _Search, change: Tensor, clock: Tensor, barred: Tensor, steps: int, pace: _Pace
) -> None:
    """Slide along the boundary. The changes and clocks are updated in place."""
    last = _LAST_PULL[search.norm]
    for _ in range(steps):
        rows = _indices(clock < 1)
        if not len(rows):
            return
        part, pull = search.part(rows), last + (1 - last) * (1 - clock[rows]) ** 2
        at = part.tangent(change.index_select(0, rows), barred[rows])
        moved = part.slide(at, pull[:, None])
        angle = length(moved - at.change, "l2") / length(moved, "l2") / pull
        change.index_copy_(0, rows, moved)
        later = clock[rows] + (pace.angle / angle).square().nan_to_num(0).clamp_min(pace.tick)
        far = (at.lead > _FAR_LEAD) & search.least[rows].isinf()
        clock[rows] = later.clamp_max(1 - pace.tick).where(far, later)


def _deepfool(search: _Search, steps: int) -> Tensor:
    """Moosavi-Dezfooli, Fawzi and Frossard (2016): step to the nearest linearised boundary."""
    change = torch.zeros_like(search.best)
    for _ in range(steps):
        rows = _indices(search.least.isinf())
        if not len(rows):
            break
        rest, start, moves = search.part(rows), change[rows], []
        barred = rest.own()
        for _ in range(min(_DEEPFOOL_RIVALS, search.model.outputs - 1)):
            at = rest.tangent(start, barred)
            way, barred = rest.way(at.slope), barred.scatter(1, at.rival, True)
            moves.append(way * (-at.lead / (at.slope * way).sum(1)).nan_to_num(0, 0, 0)[:, None])
        choices = torch.stack(moves)
        move = choices[_nearest(choices, search.norm)]
        change[rows] = (start + _DEEPFOOL_OVERSHOOT * move).clamp(*rest.room)
    return change

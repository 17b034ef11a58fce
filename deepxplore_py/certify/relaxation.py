"""Linear functions below and above each nonlinear op, on an interval of its inputs.

The proofs are in docs/derivations.md.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.models.graph.ops import Activation, MaxPool

_CELLS = 32


@dataclass(frozen=True)
class Lines:
    """For each output, `sum(slopes * inputs) + offset`."""

    slopes: Tensor
    """(taps, outputs). An activation has one tap."""
    offset: Tensor

    def at(self, taps: Tensor) -> Tensor:
        return (self.slopes * taps).sum(0) + self.offset


def relax(
    op: Activation | MaxPool, lower: Tensor, upper: Tensor, origin: Tensor, error: Tensor
) -> tuple[Lines, Lines]:
    """Lines below and above `op(origin + deviation) - op(origin)`, as functions of the deviation.

    They still hold when they are given a deviation that is off by `error`.
    """
    both = torch.stack([origin, error])
    if isinstance(op, MaxPool):
        below, above = _relax_maximum(op, lower, upper)
        origins, errors = op.window.gather(both, 0.0).unbind(1)
    else:
        below, above = _relax_activation(op, lower, upper)
        origins, errors = both[:, None]
    value = op(origin[None])[0]
    low = (below.at(origins) - value).clamp_max(0) - (below.slopes.abs() * errors).sum(0)
    high = (above.at(origins) - value).clamp_min(0) + (above.slopes.abs() * errors).sum(0)
    return Lines(below.slopes, low), Lines(above.slopes, high)


def image(op: Activation | MaxPool, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """An interval that holds the op's outputs."""
    if isinstance(op, MaxPool) or op.slopes[0] >= 0:
        return op(lower[None])[0], op(upper[None])[0]
    return _offsets(op, torch.zeros_like(lower), lower, upper)


def looseness(op: Activation | MaxPool, lower: Tensor, upper: Tensor) -> Tensor:
    """For each input, how much a tighter interval could gain. Zero where the lines are exact."""
    if isinstance(op, Activation):
        below, above = _relax_activation(op, lower, upper)
        gap = above.at((lower + upper) / 2) - below.at((lower + upper) / 2)
        return gap.where(gap > 1e-9 * (upper - lower), 0.0)
    lows, highs = _taps(op, lower), _taps(op, upper)
    excess = (highs - lows.amax(0).clamp_min(op.floor)).clamp_min(0)
    contenders = (excess > 0).sum(0) + (lows.amax(0) < op.floor)
    taps = (excess * (contenders > 1)).view(-1, *op.window.target, 1)
    return op.window.crop(op.window.spread(taps))[:, 0]


def _relax_activation(op: Activation, lower: Tensor, upper: Tensor) -> tuple[Lines, Lines]:
    """Of the lines parallel to the chord and to the tangent, those tighter in the middle."""
    middle, step = (lower + upper) / 2, (upper - lower) * 1e-4
    starts, ends = torch.stack([lower, middle - step]), torch.stack([upper, middle + step])
    slopes = ((op(ends) - op(starts)) / (ends - starts)).nan_to_num(0).clamp(*op.slopes)
    lows, highs = _offsets(op, slopes[:, None], lower, upper)
    below = (slopes * middle + lows).max(0, keepdim=True).indices
    above = (slopes * middle + highs).min(0, keepdim=True).indices
    return (
        Lines(slopes.gather(0, below), lows.gather(0, below)[0]),
        Lines(slopes.gather(0, above), highs.gather(0, above)[0]),
    )


def _offsets(op: Activation, slope: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Bounds on `op(z) - slope * z`, from its values on a grid that holds every kink."""
    cells = _CELLS if op.curvature else 1
    shares = torch.linspace(0, 1, cells + 1).to(lower)[:, None]
    kinks = lower.new_tensor(op.kinks)[:, None].clamp(lower, upper)
    grid = torch.cat([torch.lerp(lower, upper, shares), kinks])
    values, width = op(grid) - slope * grid, (upper - lower) / cells
    between = (op.curvature * width**2 / 8).minimum((op.slopes[1] - op.slopes[0]) * width / 4)
    return values.amin(-2) - between, values.amax(-2) + between


def _taps(op: MaxPool, values: Tensor) -> Tensor:
    return op.window.gather(values[None], -math.inf)[:, 0]


def _relax_maximum(op: MaxPool, lower: Tensor, upper: Tensor) -> tuple[Lines, Lines]:
    lows, highs = _taps(op, lower), _taps(op, upper)
    middle, leader = ((lows + highs) / 2).max(0)
    wins = ~(middle <= op.floor)
    taps = torch.arange(len(lows), device=lows.device)[:, None]
    below = Lines(
        ((taps == leader) & wins).double(), torch.full_like(middle, op.floor).where(~wins, 0.0)
    )
    # max(z) <= t + sum(relu(z - t)) for any t, and each term lies below its chord.
    t = lows.amax(0).clamp_min(op.floor)
    if len(highs) > 1:
        t = t.maximum(highs.topk(2, 0).values[1])
    excess = (highs - t).clamp_min(0)
    slopes = (excess / (highs - lows)).where(excess > 0, 0.0)
    return below, Lines(slopes, t - (slopes * lows).where(excess > 0, 0.0).sum(0))

"""The sets of inputs that bounds are proved on, and the search for the largest one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.certify.margins import Norm
from deepxplore_py.certify.patches import Forms, total

_PASSES = 12
_STEP = 1.01
_SMALLEST = 1e-30


@dataclass(frozen=True)
class Box:
    """The flat float64 inputs between two corners."""

    lower: Tensor
    upper: Tensor

    def middle(self) -> Tensor:
        return (self.lower + self.upper) / 2

    def drop(self, forms: Forms) -> Tensor:
        """How far each form can fall below its value at the middle, at most."""
        return total(forms.values.abs() * forms.align((self.upper - self.lower) / 2))


@dataclass(frozen=True)
class Ball(Box):
    """The inputs of a box within an L2 radius of a point of it, give or take `blur` in each."""

    centre: Tensor
    radius: float
    blur: Tensor

    def middle(self) -> Tensor:
        return self.centre

    def drop(self, forms: Forms) -> Tensor:
        down, up = self.centre - self.lower, self.centre - self.upper
        drops = (forms.values * forms.align(down)).maximum(forms.values * forms.align(up))
        # A pixel that is at the end of its range cannot move the form that way. Squares of small
        # coefficients would underflow in float32.
        free = (forms.values * (drops > 0)).double()
        blurred = total(free.abs() * forms.align(self.blur)) if self.blur.any() else 0.0
        return total(drops).minimum(self.radius * total(free.square_()).sqrt() + blurred)


def around(
    x: Tensor,
    radius: float,
    norm: Norm,
    blur: Tensor | None = None,
    bounds: tuple[float, float] | None = None,
) -> Box:
    """The inputs within a radius of one float64 input in units, and within its space's bounds."""
    centre = x.flatten()
    blur = torch.zeros_like(centre) if blur is None else blur
    lower, upper = centre - radius - blur, centre + radius + blur
    if bounds:
        lower, upper = lower.clamp_min(bounds[0]), upper.clamp_max(bounds[1])
    return Box(lower, upper) if norm == "linf" else Ball(lower, upper, centre, radius, blur)


def largest_radius(
    gap: Callable[[float], float], at_zero: float, proved: float, first: float, limit: float
) -> float:
    """The largest radius below `limit` found to have a positive gap; `proved` if none is larger.

    Only powers of 1.01 are tried, so rounding in a model does not move the result. The gap's fall
    from `at_zero` is close to a power of the radius, which guides each next try.
    """
    low = math.floor(math.log(max(proved, _SMALLEST), _STEP))
    high, guess = math.ceil(math.log(limit, _STEP)), math.log(first, _STEP)
    power, before = 2.0, None
    for _ in range(_PASSES):
        if high - low <= 1:
            break
        step = min(max(math.floor(guess), low + 1), high - 1)
        value = gap(_STEP**step)
        if value > 0:
            low, proved = step, _STEP**step
        else:
            high = step
        share = 1e9 if math.isnan(value) else min(max(1 - value / at_zero, 1e-6), 1e9)
        fall = math.log(share, _STEP)
        if before:
            power = min(max((fall - before[1]) / (step - before[0]), 1.0), 8.0)
        before, guess = (step, fall), step - fall / power
    return proved

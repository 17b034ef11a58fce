"""Number formats: how far apart their values lie, and what rounding to them may have done."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.models.intermediates import Integers, quantised

FLOAT32_SPACING = 2.0**-18
"""Relative to a value. Kernels sum in any order and approximate, which costs a few of 24 bits."""
LEAST_LEVELS, MOST_LEVELS = 31, 256
"""How many steps the largest weight may be from zero, for floats to count as quantised."""


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    """Of precision."""
    relative: float = 0.0
    step: float | Tensor = 0.0
    """The spacing of stored values is `relative` times their size, or else `step`."""
    integers: Integers | None = None

    @property
    def is_coarse(self) -> bool:
        return self.bits < 24

    @property
    def scale(self) -> float | None:
        return self.integers.scale if self.integers else None

    def real(self, stored: Tensor) -> Tensor:
        if self.integers and self.scale:
            return (stored.float() - self.integers.zero) * self.scale
        return stored.float()

    def stored(self, real: Tensor, dtype: torch.dtype) -> Tensor:
        if self.integers and self.scale:
            return quantised(real, self.scale, self.integers.zero, dtype)
        return real.to(dtype)

    def limits(self, dtype: torch.dtype) -> tuple[float, float]:
        """The range to which numbers are cut when they are stored."""
        if not self.scale:
            return -math.inf, math.inf
        ends = self.real(torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max]))
        return float(ends[0]), float(ends[1])

    def noise(self, real: Tensor) -> float:
        """The mean square of the error in rounding these numbers."""
        if self.scale:
            return self.scale**2 / 12
        return float(self._spacing(real.nan_to_num(0, 0, 0)).double().square().mean()) / 12

    def shaken(self, stored: Tensor, generator: torch.Generator) -> Tensor:
        """Each value moved to a neighbour, which is √12 times what rounding does on average."""
        signs = torch.randint(2, stored.shape, generator=generator, dtype=torch.int8)
        if self.integers and self.integers.packed:
            return stored ^ (signs.byte() * 0x11)
        signs = 2 * signs - 1
        if stored.is_floating_point():
            wide = stored.to(torch.promote_types(stored.dtype, torch.float32))
            moved = (wide + signs * self._spacing(wide)).to(stored.dtype)
            return moved.where(moved.isfinite(), stored)
        limits = torch.iinfo(stored.dtype)
        wide = stored.to(torch.int64 if stored.itemsize > 2 else torch.int32)
        return (wide + signs).clamp(limits.min, limits.max).to(stored.dtype)

    def unsaturated(self, stored: Tensor) -> Tensor:
        """Values at an end of the range, which may stand for any beyond it, moved far away."""
        if not (self.integers and self.scale):
            return stored
        limits, wide = torch.iinfo(stored.dtype), stored.long()
        at_end = ((wide == limits.min) | (wide == limits.max)) & (wide != self.integers.zero)
        return wide.where(~at_end, limits.min + limits.max - wide).to(stored.dtype)

    def _spacing(self, x: Tensor) -> Tensor:
        return (x.abs() * self.relative).clamp_min(self.step)


FLOAT32 = Format("float32", 24, FLOAT32_SPACING)
CURVED = Format("float32", 24, FLOAT32_SPACING, 2.0**-20)
"""The result of a sigmoid or the like, whose approximation errs no less near zero."""
WHOLE = Format("int8", 8, step=1.0)
"""Floats that were rounded to whole numbers, as a simulated quantisation does."""
FLOATS = {
    torch.bfloat16: Format("bfloat16", 8, 0.75 * 2.0**-7),
    torch.float16: Format("float16", 11, 0.75 * 2.0**-10, 2.0**-24),
}


def declared(dtype: torch.dtype, integers: Integers | None) -> Format | None:
    """The format of a tensor. Indices, shapes and sums of integers are exact, and have none."""
    if dtype.is_floating_point:
        return FLOATS.get(dtype, FLOAT32)
    return Format(f"int{integers.bits}", integers.bits, integers=integers) if integers else None


def of_weights(values: Tensor, integers: Integers | None) -> Format | None:
    """The format of a constant, which its values tell if it was rounded and then widened again."""
    if not values.is_floating_point():
        is_weight = values.dtype in (torch.int8, torch.uint8) and values.squeeze().ndim > 1
        return declared(values.dtype, integers or (Integers(8) if is_weight else None))
    if values.numel() <= 4 and torch.equal((values * 8).round(), values * 8):
        return None  # An exponent or a factor, which no format rounds.
    if values.dtype in FLOATS:
        return FLOATS[values.dtype]
    if values.numel() <= 4:
        return None
    if values.squeeze().ndim > 1 and (step := _grid(values)) is not None:
        return Format("int8", 8, step=step)
    head = values.flatten()[:4096]
    if len(head.unique()) > 4:
        for dtype, narrow in FLOATS.items():
            if torch.equal(head.to(dtype).to(head.dtype), head):
                return narrow
    return FLOAT32


def _grid(weights: Tensor) -> Tensor | None:
    """The step of weights that lie on an even grid: one for all, or one for each channel."""
    levels = torch.arange(2 * LEAST_LEVELS, 2 * MOST_LEVELS + 1) / 2
    for axis in (None, 0, weights.ndim - 1):
        rows = weights.reshape(1, -1) if axis is None else weights.movedim(axis, 0).flatten(1)
        if rows.shape[1] < 8:
            continue
        # Scales are set by the largest weight, or by the span of them all.
        for span in (rows.abs().amax(1), rows.amax(1).clamp_min(0) - rows.amin(1).clamp_max(0)):
            shares = (rows / span[:, None].clamp_min(1e-30)).flatten()
            # Weights near zero lie on every grid, and the largest is on it by definition.
            some = shares[(shares.abs() > 1 / LEAST_LEVELS) & (shares.abs() != 1)][:256]
            fitting = levels[_is_whole(some[:, None] * levels).all(0)]
            if len(some) >= 16 and len(fitting) and _is_whole(shares * fitting[0]).all():
                shape = [-1 if i == axis else 1 for i in range(weights.ndim)]
                return (span / fitting[0]).view(shape)
    return None


def _is_whole(x: Tensor) -> Tensor:
    return (x - x.round()).abs() < 0.01

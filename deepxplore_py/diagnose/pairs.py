"""A tensor of the candidate beside one of the baseline, and the error between them."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor

from deepxplore_py.diagnose import rounding
from deepxplore_py.diagnose.program import Program, Step, Values
from deepxplore_py.diagnose.rounding import power

MARGIN = 8.0
"""How many times its expected power an error may have. Rounding varies less than that."""
OVERSHOOT = 1 / 8
"""By what share of a calibrated range the values that are cut usually exceed it."""
FLOAT32_ERROR = 1e-10
"""The share of a signal's power below which no error needs explaining."""


class Link(NamedTuple):
    """A tensor of the candidate, the baseline's that means the same, and how its axes lie."""

    ours: int
    theirs: int
    axes: tuple[int, ...] | None = None
    """The order that brings the candidate's axes, without those of length 1, to the baseline's."""

    def on(self, side: int) -> int:
        """The candidate's tensor for side 0, and the baseline's for 1."""
        return self.theirs if side else self.ours


@dataclass(frozen=True)
class Segment:
    """A part of both models, from tensors that are linked to one more."""

    link: Link
    starts: tuple[Link, ...]
    """The baseline is given the candidate's values here, so earlier errors do not count."""


@dataclass(frozen=True, kw_only=True)
class Error:
    """Mean squares at the end of a segment."""

    signal: float
    raw: float
    within_range: float
    """The error, if the baseline is cut to the range of the candidate's integers."""
    noise: float
    """What rounding is expected to add."""
    saturation: float = 0.0
    """What it adds if each value that was cut on the way lay a whole range further out."""
    margin: float = MARGIN

    @property
    def allowed(self) -> float:
        return max(self.margin * self.noise, FLOAT32_ERROR * self.signal, 1e-60)

    @property
    def explained(self) -> float:
        return self.allowed + self.saturation * OVERSHOOT**2

    @property
    def passes(self) -> bool:
        return self.within_range <= self.explained

    @property
    def may_be_saturation(self) -> bool:
        return self.within_range <= self.allowed + self.margin * self.saturation

    @property
    def is_usual(self) -> bool:
        """Whether it is about what rounding gives, and not merely within the margin."""
        return self.within_range <= self.allowed * 2.5 / MARGIN


class Pair:
    """Two programs."""

    def __init__(self, baseline: Program, candidate: Program) -> None:
        self.baseline, self.candidate = baseline, candidate

    def steps(self, segment: Segment) -> tuple[list[Step], list[Step]]:
        """The baseline's steps in a segment, and the candidate's."""
        return (
            self.baseline.between({s.theirs for s in segment.starts}, [segment.link.theirs]),
            self.candidate.between({s.ours for s in segment.starts}, [segment.link.ours]),
        )

    def got(self, link: Link, values: Values) -> Tensor:
        """The candidate's numbers, in the baseline's shape."""
        if link.ours == link.theirs == 0:
            return values[0]
        real = self.candidate.real(link.ours, values[link.ours])
        if link.axes:
            sizes = squeezed(self.candidate.sites[link.ours].shape)
            real = real.reshape(len(real), *sizes).permute(0, *(axis + 1 for axis in link.axes))
        return real.reshape(len(real), *(self.baseline.sites[link.theirs].shape or (1,)))

    def given(self, link: Link, values: Values) -> Tensor:
        """The candidate's value, as the baseline would store it."""
        return self.baseline.stored(link.theirs, self.got(link, values))

    def replay(self, segment: Segment, values: Values) -> Values:
        """The baseline's tensors in a segment, from the candidate's values at its starts."""
        forced = {start.theirs: self.given(start, values) for start in segment.starts}
        return self.baseline.run(forced, [segment.link.theirs])

    def sides(
        self, segment: Segment, values: Values, theirs: Values | None = None
    ) -> tuple[Tensor, Tensor]:
        """What the baseline gives at the end of a segment, and what the candidate gives."""
        end = segment.link.theirs
        theirs = theirs or self.replay(segment, values)
        return self.baseline.real(end, theirs[end]), self.got(segment.link, values).float()

    def limits(self, link: Link) -> tuple[float, float]:
        """The range that both ends of a link can hold."""
        sites = self.baseline.sites[link.theirs], self.candidate.sites[link.ours]
        lows, highs = zip(*(s.format.limits(s.dtype) for s in sites if s.format), strict=True)
        return max(lows), min(highs)

    def measure(self, segment: Segment, values: Values, theirs: Values | None = None) -> Error:
        theirs = theirs or self.replay(segment, values)
        expected, got = self.sides(segment, values, theirs)
        signal, raw = power(expected), float(row_errors(expected, got).mean())
        low, high = self.limits(segment.link)
        within = raw
        if math.isfinite(high):
            within = float(row_errors(expected.clamp(low, high), got.clamp(low, high)).mean())
        found = self.formats(segment)
        if raw <= FLOAT32_ERROR * signal and not rounding.coarsest(found).is_coarse:
            return Error(signal=signal, raw=raw, within_range=within, noise=0.0)
        noise = saturation = 0.0
        for side, (program, own) in enumerate([(self.candidate, values), (self.baseline, theirs)]):
            known, end = {start.on(side) for start in segment.starts}, segment.link.on(side)
            loose = {start.on(side) for start in segment.starts if self._is_loose(start, side)}
            if end not in known or end in loose:
                noise += rounding.noise(program, own, known, end, loose)
            saturation += rounding.saturation(program, own, known, end, loose)
        return Error(
            signal=signal,
            raw=raw,
            within_range=within,
            noise=noise,
            saturation=saturation,
            # The error of a few values varies more than that of many.
            margin=MARGIN * (1 + 4 / expected[0].numel()),
        )

    def formats(self, segment: Segment) -> list[rounding.Format]:
        theirs, ours = self.steps(segment)
        found = rounding.formats_in(self.baseline, theirs)
        found += rounding.formats_in(self.candidate, ours)
        forced = (self.baseline.sites[start.theirs].format for start in segment.starts)
        return found + list(filter(None, forced))

    def _is_loose(self, start: Link, side: int) -> bool:
        """Whether a kernel may have seen a start only to within its format."""
        ours, theirs = self.candidate.sites[start.ours], self.baseline.sites[start.theirs]
        if side == 0:
            return bool(ours.format and not ours.format.is_coarse)
        return bool(theirs.format) and theirs.format != ours.format


def row_errors(expected: Tensor, got: Tensor) -> Tensor:
    """Each row's mean square error. It is infinite where only the candidate is not finite."""
    difference = (got - expected).flatten(1)
    errors = torch.linalg.vector_norm(difference, dim=1).double().square() / difference.shape[1]
    if errors.isfinite().all():
        return errors
    difference = difference.where(expected.flatten(1).isfinite(), 0).double()
    return difference.square().mean(1).nan_to_num(math.inf, math.inf)


def decibels(signal: float, error: float) -> float:
    """A ratio of powers, kept finite."""
    ratio = max(signal, 1e-60) / max(error, 1e-80)
    return round(10 * math.log10(min(max(ratio, 1e-10), 1e15)), 1)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(n for n in shape if n != 1)


@lru_cache(maxsize=1024)
def layouts(ours: tuple[int, ...], theirs: tuple[int, ...]) -> list[tuple[int, ...] | None]:
    """The orders of the candidate's axes that may give the baseline's, the likeliest first."""
    ours, theirs = squeezed(ours), squeezed(theirs)
    if not 1 < len(ours) <= 5:
        return [None]
    plain = tuple(range(len(ours)))
    usual = [plain, (plain[-1], *plain[:-1]), (*plain[1:], 0)]
    orders = list(dict.fromkeys([*usual, *permutations(plain)]))
    alike = [order for order in orders if tuple(ours[axis] for axis in order) == theirs]
    return [None if order == plain else order for order in alike or orders]

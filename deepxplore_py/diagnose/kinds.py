"""The kind of a fault, from where it is and from the pattern of its error."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise, product

import torch
from torch import Tensor

from deepxplore_py.diagnose.departures import Departure
from deepxplore_py.diagnose.lines import Lines
from deepxplore_py.diagnose.matching import correlation
from deepxplore_py.diagnose.pairs import Pair, Segment, row_errors
from deepxplore_py.diagnose.program import Values, depth
from deepxplore_py.diagnose.result import Kind
from deepxplore_py.diagnose.rounding import power

UNEXPLAINED = 0.002
"""The share of an error that may remain, beyond rounding, once a pattern is taken out of it."""
MOST_VALUES = 2**18


def classify(pair: Pair, segment: Segment, values: Values) -> Departure:
    """`values` holds the candidate's tensors on some inputs."""
    view = _View(pair, segment, values)
    tests = (view.infinite, view.output, view.input, view.clipped, view.wrapped, view.ending)
    for test in (*tests, view.rounded, view.padding, view.affine, view.curve, view.rearranged):
        if found := test():
            return found
    return view.otherwise()


class _View:
    """Each test gives a departure if its pattern explains the error."""

    def __init__(self, pair: Pair, segment: Segment, values: Values) -> None:
        self.pair, self.segment, self.baseline = pair, segment, pair.baseline
        self.theirs = pair.replay(segment, values)
        self.error = pair.measure(segment, values, self.theirs)
        self.steps, self.own_steps = pair.steps(segment)
        self.low, self.high = pair.limits(segment.link)
        self.raw, self.got = pair.sides(segment, values, self.theirs)
        self.expected = self.raw.clamp(self.low, self.high)
        self.weighted = any(step.weighted for step in self.steps + self.own_steps)
        self.roles = {step.role for step in self.steps + self.own_steps}
        total = self.error.within_range
        self.slack = min(max(3 * self.error.noise, UNEXPLAINED * total), 0.3 * total)

    def found(self, kind: Kind, pattern: str, **facts: bool) -> Departure:
        return Departure(self.segment, self.error, kind, pattern, **facts)

    def fits(self, guess: Tensor, got: Tensor | None = None) -> bool:
        return float(row_errors(guess, self.got if got is None else got).mean()) <= self.slack

    def infinite(self) -> Departure | None:
        if math.isfinite(self.error.raw):
            return None
        peak = float(self.raw.nan_to_num(0, 0, 0).abs().max())
        return self.found(
            "overflow", f"It gives infinity or NaN where the baseline reaches {peak:.3g}."
        )

    def input(self) -> Departure | None:
        link = self.segment.link
        before = self.pair.steps(Segment(link, ()))
        if any(map(depth, before)):
            return None
        for axis in self._axes():
            if self.got.shape[axis] == 3 and self.fits(self.expected.flip(axis)):
                return self.found("preprocessing", "Its colour channels are in the opposite order.")
        got, expected = (f"{x.min():.3g} to {x.max():.3g}" for x in (self.got, self.expected))
        if self.affine() or got != expected:
            pattern = f"Its first layer gets values from {got}, and the baseline's from {expected}."
        else:
            pattern = "Its first layer gets other values, as from another size, crop or order."
        return self.found("preprocessing", pattern)

    def clipped(self) -> Departure | None:
        low, high = float(self.got.min()), float(self.got.max())
        if low < high and self.fits(self.expected.clamp(low, high)):
            top, bottom = float(self.raw.max()), float(self.raw.min())
            if self.fits(self.expected.clamp(max=high)):
                pattern = f"It cuts values off at {high:.4g}, where the baseline reaches {top:.4g}."
            elif low == 0:
                return self.found("activation", "It sets negative values to zero, as a ReLU does.")
            else:
                pattern = f"It cuts values off at {low:.4g}, where the baseline gives {bottom:.4g}."
            return self.found("clipping or saturation", pattern)
        low, high = float(self.expected.min()), float(self.expected.max())
        if low < high and self.fits(self.expected, self.got.clamp(low, high)):
            end = low if self.fits(self.expected, self.got.clamp(min=low)) else high
            return self.found("activation", f"The baseline's values stop at {end:.4g}, its do not.")
        return None

    def wrapped(self) -> Departure | None:
        """Large values are off by a multiple of one period, and the others are right."""
        errors = self.expected - self.got
        wrong = errors.square() > 10 * self.error.allowed
        if not wrong.any():
            return None
        period, least = errors[wrong].abs().median(), self.expected[wrong].abs().min()
        if least < period / 4 or not self.fits(self.expected - period * (errors / period).round()):
            return None
        return self.found("overflow", f"Values beyond {least:.4g} wrap around by {period:.4g}.")

    def ending(self) -> Departure | None:
        if self.weighted or not self._is_output() or any(s.role == "scale" for s in self.steps):
            return None
        return self.found("output", self._operations())

    def output(self) -> Departure | None:
        if not self._is_output():
            return None
        got, expected = self.got.flatten(1), self.expected.flatten(1)
        if self.fits(expected.sort(1).values, got.sort(1).values):
            return self.found("output", "It gives the same outputs in another order.")
        twice = [expected.softmax(1), expected.softmax(1).softmax(1)]
        if any(self.fits(guess, got) for guess in twice):
            once = expected if expected.min() >= 0 and expected.max() <= 1 else twice[0]
            return self.found(
                "output",
                "It applies a softmax once too often. That keeps its labels, but the highest "
                f"probability averages {once.softmax(1).amax(1).mean():.0%} in place of "
                f"{once.amax(1).mean():.0%}.",
            )
        return None

    def rounded(self) -> Departure | None:
        """Weights that were rounded and then folded together no longer show their format."""
        if self.error.within_range > 1e-4 * self.error.signal:
            return None
        for dtype, is_all in product((torch.float16, torch.bfloat16), (True, False)):
            given = {start.theirs: self.theirs[start.theirs] for start in self.segment.starts}
            for step in self.steps:
                operands = {
                    i: c.to(dtype).to(c.dtype)
                    if c.is_floating_point() and (is_all or c.ndim > 1)
                    else c
                    for i, c in self.baseline.operands(step).items()
                }
                self.baseline.call(step, given, step.operation.bind(operands) if operands else None)
            if self.fits(self._with(given)):
                return self.found("weights or layout", "Its weights are rounded.", is_rounding=True)
        return None

    def padding(self) -> Departure | None:
        if not any(s.role == "window" or "conv" in s.operation.kind.lower() for s in self.steps):
            return None
        axes = self._axes()
        planes = list(pairwise(axes)) if len(axes) > 2 else [(a,) for a in axes]
        for plane, width in product(planes, (1, 2, 3)):
            if self._fits_inside(self.expected, plane, width):
                return self.found("padding", "Its error lies at the border, and not inside.")
        first = self.steps[0].inputs[0]
        given = self.theirs[first]
        own = [axis for axis in range(1, given.ndim) if given.shape[axis] > 2]
        count = len(planes[0]) if planes else 0
        for moved, shift in product(combinations(own, count) if count else (), (1, -1)):
            shifted = given.roll([shift] * count, moved)
            guess = self._with({first: shifted})
            if any(self._fits_inside(guess, plane, w) for plane in planes for w in (1, 2)):
                return self.found("padding", "Its windows lie one position to the side.")
        return None

    def affine(self) -> Departure | None:
        """Each channel has a gain and a shift of its own."""
        free = torch.ones_like(self.got, dtype=torch.bool)
        for side in (self.expected, self.got):  # An activation may hold values at either end.
            free &= (side > side.min()) & (side < side.max())
        for axis in self._axes() or [0]:
            x, y, used = (
                (t.movedim(axis, 0) if axis else t[None]).flatten(1).double()
                for t in (self.expected, self.got, free)
            )
            lines = Lines(x, y, used)
            slack = min(self.slack, 0.3 * lines.error)
            if lines.are_known and lines.residual(lines.gain) <= slack:
                return self._gains(lines, slack)
        return None

    def _gains(self, lines: Lines, slack: float) -> Departure:
        if lines.residual(1.0) <= slack:
            own = [c.flatten() for s in self.steps for c in self.baseline.operands(s).values()]
            shift = lines.shift(1.0)
            if any(c.shape == shift.shape and correlation(c, -shift) > 0.99 for c in own):
                return self.found("weights or layout", "It lacks its bias.")
            pattern = "Each channel is shifted, as by another bias."
            return self.found("weights or layout", pattern, trainable=True)
        if lines.residual(usual := lines.common_gain) <= slack:
            return self.found("scale or epsilon", f"Its values are {usual:.6g} times as large.")
        gain = lines.clear_gains(self.error.noise)
        span = f"Each channel is scaled, by {gain.min():.6g} to {gain.max():.6g}"
        if len(gain) >= 4 and not gain.min() < 1 < gain.max():
            return self.found("scale or epsilon", f"{span}, as another epsilon would do.")
        return self.found("scale or epsilon", f"{span}.", trainable=True)

    def curve(self) -> Departure | None:
        """Each value is another function of one value that the baseline has on the way."""
        for tensor, stored in self.theirs.items():
            if stored.numel() != self.theirs[self.segment.link.theirs].numel():
                continue
            x = self.baseline.real(tensor, stored).flatten()[:MOST_VALUES]
            x, order = x.sort()
            errors = (self.got - self.expected).flatten()[:MOST_VALUES][order]
            if len(x) >= 64 and power(errors.diff()) / 2 <= max(self.slack, 0.02 * power(errors)):
                at = int(errors.abs().argmax())
                got, expected = (t.flatten()[order[at]] for t in (self.got, self.expected))
                return self.found(
                    "activation",
                    f"It applies another function to each value: from {x[at]:.4g} it makes "
                    f"{got:.4g}, and the baseline makes {expected:.4g}.",
                )
        return None

    def rearranged(self) -> Departure | None:
        for step in (step for step in self.steps if step.weighted):
            operands = self.baseline.operands(step)
            for position, weights in operands.items():
                for how, other in _arrangements(weights):
                    given = {i: self.theirs[i] for i in step.inputs}
                    kernel = step.operation.bind(operands | {position: other.contiguous()})
                    self.baseline.call(step, given, kernel)
                    if self.fits(self._with(given)):
                        return self.found("weights or layout", f"Its weights are {how}.")
        return None

    def otherwise(self) -> Departure:
        if self.weighted:
            pattern = "It acts as if it had other weights, or had them in another order."
            return self.found("weights or layout", pattern, trainable=True)
        kinds: dict[str, Kind] = {
            "window": "padding",
            "scale": "scale or epsilon",
            "activation": "activation",
            "clip": "clipping or saturation",
        }
        likely = [kind for role, kind in kinds.items() if role in self.roles]
        return self.found(likely[0] if likely else "weights or layout", self._operations())

    def _operations(self) -> str:
        theirs, ours = (
            ", ".join(s.operation.kind for s in side if s.role not in ("move", "cast")) or "nothing"
            for side in (self.steps, self.own_steps)
        )
        if "norm" in theirs.lower() and "scale" in {s.role for s in self.own_steps}:
            return "It normalises in another way, as with another epsilon."
        return f"There it applies {ours}, and the baseline applies {theirs}."

    def _is_output(self) -> bool:
        after = self.baseline.between([self.segment.link.theirs], self.baseline.outputs)
        return all(step.role in ("move", "cast", "softmax") for step in after)

    def _axes(self) -> list[int]:
        return [axis for axis in range(1, self.got.ndim) if self.got.shape[axis] > 1]

    def _with(self, changed: Values) -> Tensor:
        """What the baseline gives if some of its tensors are changed."""
        end = self.segment.link.theirs
        given = {start.theirs: self.theirs[start.theirs] for start in self.segment.starts} | changed
        result = self.baseline.real(end, self.baseline.run(given, [end])[end])
        return result.clamp(self.low, self.high)

    def _fits_inside(self, guess: Tensor, plane: tuple[int, ...], width: int) -> bool:
        errors = self.got - guess
        for axis in plane:
            if errors.shape[axis] <= 2 * width:
                return False
            errors = errors.narrow(axis, width, errors.shape[axis] - 2 * width)
        return power(errors) <= self.slack


def _arrangements(weights: Tensor) -> Iterator[tuple[str, Tensor]]:
    """The mix-ups that leave weights of the same shape."""
    for a, b in combinations(range(weights.ndim), 2):
        if weights.shape[a] == weights.shape[b] > 1:
            yield "transposed", weights.transpose(a, b)
            yield "mirrored", weights.flip(a, b)
    if weights.ndim == 2 and min(weights.shape) > 1:
        yield "stored by columns and read by rows", weights.T.reshape(weights.shape)

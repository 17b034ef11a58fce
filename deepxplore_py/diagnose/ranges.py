"""Whether the ranges of a candidate's integers suit the seeds.

Any quantised model cuts off rare values, and more of them on unusual inputs. A range is at fault
only if it ruins a layer on most seeds, and the outputs suffer from that.
"""

import math

from torch import Tensor

from deepxplore_py.diagnose import heads
from deepxplore_py.diagnose.departures import Departure
from deepxplore_py.diagnose.effects import spoilt
from deepxplore_py.diagnose.matching import Match
from deepxplore_py.diagnose.pairs import Pair, Segment, row_errors
from deepxplore_py.diagnose.program import Program, Values, depth
from deepxplore_py.diagnose.result import Kind

RUINED = 0.01
"""The share of its power that a tensor may lose to its range. It is 20 dB; int8 gives about 40."""
UNUSED = 1 / 8
"""A range is too wide if no value reaches this share of it."""


def bad_range(pair: Pair, matches: list[Match], values: Values) -> Departure | None:
    """The first such layer. `values` holds the candidate's tensors on some seeds."""
    for own in matches:
        segment, site = own.segment, pair.candidate.sites[own.segment.link.ours]
        sites = [pair.candidate.sites[i] for s in pair.steps(segment)[1] for i in s.outputs]
        if not any(s.format and s.format.scale for s in sites):
            continue
        expected, got = pair.sides(segment, values)
        if (lost := _usual_share(expected, got)) < RUINED:
            continue
        error, peak = pair.measure(segment, values), float(expected.abs().max())
        low, high = site.format.limits(site.dtype) if site.format else (-math.inf, math.inf)
        is_cut = error.raw > error.allowed and error.may_be_saturation
        is_wide = peak < UNUSED * max(-low, high) < math.inf
        if not (is_cut or is_wide):
            continue
        share = _effect(pair, segment.link.theirs, values[0], got - expected)
        # The more of a layer is cut off, the less of that needs to show in the outputs.
        if share * (min(lost, 0.1) if is_cut else RUINED) < RUINED**2:
            continue
        spans = f"The seeds give values from {expected.min():.3g} to {expected.max():.3g}"
        maker = _maker(pair.candidate, segment.link.ours)
        holds = f", and its {maker} can hold {low:.3g} to {high:.3g}" if high < math.inf else ""
        effect = f"That alone moves the outputs by {share**0.5:.0%} on a typical seed."
        kind: Kind = "clipping or saturation" if is_cut else "scale or epsilon"
        if not depth(pair.steps(Segment(segment.link, ()))[0]):
            kind = "preprocessing"  # The range is that of inputs that are prepared another way.
        return Departure(segment, error, kind, f"{spans}{holds}. {effect}")
    return None


def _maker(program: Program, tensor: int) -> str:
    """A concatenation gives its inputs one range, which is how one of them often loses its own."""
    steps = (site.step for site in program.sites if site.step)
    parts = (i for step in steps if "concat" in step.operation.kind.lower() for i in step.inputs)
    joined = program.origin(tensor) in map(program.origin, parts)
    return program.step(tensor).operation.kind + " before a concatenation" * joined


def _usual_share(expected: Tensor, got: Tensor) -> float:
    signal = row_errors(expected, expected.new_zeros(())).clamp_min(1e-60)
    return float((row_errors(expected, got) / signal).median())


def _effect(pair: Pair, tensor: int, x: Tensor, error: Tensor) -> float:
    """By what share of their power the baseline's outputs move if one tensor has this error."""
    baseline = pair.baseline
    ends = [heads.scores(baseline, end) for end in baseline.outputs]
    if tensor > max(ends):
        return 0.0
    clean = {0: x}
    changed = spoilt(baseline, clean, tensor, error, ends)
    return max(_usual_share(*(baseline.real(i, v[i]) for v in (clean, changed))) for i in ends)

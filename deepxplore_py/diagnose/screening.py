"""Check every linked layer on many inputs, quickly, and keep the inputs that look worst."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from deepxplore_py.diagnose.matching import Match
from deepxplore_py.diagnose.pairs import Pair, Segment, row_errors
from deepxplore_py.diagnose.program import Values, rows_of

GAINS = (2.0, 8.0)
"""How many times their usual size the values are with which a layer is probed."""


def excess(pair: Pair, own: Match, values: Values) -> tuple[Tensor, Tensor, Tensor]:
    """Each input's error, as a multiple of what was allowed on others; and both sides' values."""
    expected, got = pair.sides(own.segment, values)
    low, high = pair.limits(own.segment.link)
    cut = (x.clamp(low, high) if math.isfinite(high) else x for x in (expected, got))
    signal = row_errors(expected, expected.new_zeros(()))
    growth = (signal / max(own.error.signal, 1e-60)).clamp_min(1)
    return row_errors(*cut) / (own.error.allowed * growth), expected, got


def screen(pair: Pair, matches: Sequence[Match], x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each input's greatest excess, and an input on which a layer fails, if there is one."""
    values = pair.candidate.run({0: x[:, None]}, [own.segment.link.ours for own in matches])
    worst = torch.zeros(len(x), dtype=torch.float64)
    for own in matches:
        found = excess(pair, own, values)[0]
        if (witness := failure(pair, own, values, found)) is not None:
            return worst, witness
        worst = worst.maximum(found)
    return worst, None


def failure(pair: Pair, own: Match, values: Values, found: Tensor) -> Tensor | None:
    """The input with the greatest excess, if it still fails when it is measured with care."""
    if found.max() <= 1:
        return None
    row = int(found.argmax())
    alone = rows_of(values, slice(row, row + 1))
    return None if pair.measure(own.segment, alone).may_be_saturation else alone[0][:, 0]


def suspects(pair: Pair, matches: Sequence[Match], values: Values) -> list[tuple[Match, int]]:
    """The layers that depart when they are fed larger values than any input is known to give.

    Each comes with the sign of the values at which it does. Those with the least room come first.
    Nothing is at fault until an input is found that reaches so far.
    """
    found: dict[Match, int] = {}
    for gain in GAINS:
        for own in matches:
            segment = own.segment
            starts = {start.ours: values[start.ours] for start in segment.starts}
            is_float = all(value.is_floating_point() for value in starts.values())
            if own in found or not is_float or _is_quantised(pair, own):
                continue
            larger = {tensor: value * gain for tensor, value in starts.items()}
            pair.candidate.run(larger, [segment.link.ours])
            ratio, expected, got = excess(pair, own, larger)
            if ratio.max() > 1 and not any(
                pair.measure(s, larger).passes for s in _ties(pair, own)
            ):
                at = (got - expected).abs().nan_to_num(math.inf).argmax()
                found[own] = -1 if expected.flatten()[at] < 0 else 1
    return list(found.items())


def _ties(pair: Pair, own: Match) -> Iterator[Segment]:
    """A segment, and those that end one step later, as after a limit that no input has reached."""
    link, sites = own.segment.link, pair.baseline.sites
    yield own.segment
    for end in range(link.theirs + 1, len(sites)):
        step, is_alike = pair.baseline.step(end), sites[end].shape == sites[link.theirs].shape
        if step.inputs == (link.theirs,) and is_alike and step.role in ("activation", "clip"):
            yield Segment(link._replace(theirs=end), own.segment.starts)


def _is_quantised(pair: Pair, own: Match) -> bool:
    sides = zip((pair.baseline, pair.candidate), pair.steps(own.segment), strict=True)
    sites = (program.sites[i] for program, steps in sides for s in steps for i in s.outputs)
    return any(site.format and site.format.scale for site in sites)

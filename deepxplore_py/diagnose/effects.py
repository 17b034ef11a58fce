"""What one tensor's error does to the baseline's outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deepxplore_py.diagnose import heads
from deepxplore_py.diagnose.matching import Match, Matching
from deepxplore_py.diagnose.pairs import FLOAT32_ERROR, Link, Pair, Segment, row_errors
from deepxplore_py.diagnose.program import Program, Values

WORSE = 2.0
"""By what factor the outputs must move apart."""
LARGE = 1e-3
"""An error with this share of a tensor's power cannot leave the outputs exact and still matter."""


def spoilt(baseline: Program, clean: Values, tensor: int, error: Tensor, ends: list[int]) -> Values:
    """A run like `clean`, but for an error that is added to one tensor."""
    baseline.run(clean, [tensor, *ends])
    values = {i: value for i, value in clean.items() if i < tensor}
    values[tensor] = baseline.stored(tensor, baseline.real(tensor, clean[tensor]) + error)
    return baseline.run(values, ends)


def undone(pair: Pair, matching: Matching, failures: Sequence[Match]) -> list[Match]:
    """The failures that the candidate makes up for elsewhere, so that their links must be false.

    A true error, once it is put into the baseline, brings its outputs nearer to the candidate's,
    or is lost in the noise. A false one drives them apart.
    """
    links, values = _outputs(pair, matching), matching.values
    ends, clean = [link.theirs for link in links], {0: values[0]}

    def distance(run: Values) -> float:
        sides = ((pair.baseline.real(e.theirs, run[e.theirs]), pair.got(e, values)) for e in links)
        return sum(float(row_errors(*both).sum()) for both in sides)

    signal = sum(float(row_errors(pair.got(link, values), torch.zeros(())).sum()) for link in links)
    found = []
    for own in failures:
        expected, got = pair.sides(own.segment, values)
        if links and own.segment.link.theirs < max(ends):
            changed = spoilt(pair.baseline, clean, own.segment.link.theirs, got - expected, ends)
            is_large = own.error.within_range > LARGE * own.error.signal
            is_lost = is_large and distance(clean) <= FLOAT32_ERROR * signal
            found += [own] * (is_lost or distance(changed) > WORSE * distance(clean))
    # Two networks that were trained apart also agree in the end, but only roughly.
    wholes = (pair.measure(Segment(link, (Link(0, 0),)), values) for link in links)
    return found if found and all(whole.may_be_saturation for whole in wholes) else []


def _outputs(pair: Pair, matching: Matching) -> list[Link]:
    """Links between the outputs, or between the scores behind them."""
    baseline, candidate = pair.baseline, pair.candidate
    latest = {own.segment.link.theirs: own.segment.link for own in matching.matches}
    found = (latest.get(heads.scores(baseline, end), latest.get(end)) for end in baseline.outputs)
    if matching.complete:
        return list(filter(None, found))
    ours, theirs = candidate.outputs[0], baseline.outputs[0]
    return [Link(ours, theirs)] * (candidate.sites[ours].shape == baseline.sites[theirs].shape)

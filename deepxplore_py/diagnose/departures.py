"""The places where a candidate departs from its baseline, and what they are called."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepxplore_py.diagnose.matching import Match, Matching
from deepxplore_py.diagnose.pairs import Error, Pair, Segment, decibels
from deepxplore_py.diagnose.program import Program, Step
from deepxplore_py.diagnose.result import Kind, LayerError
from deepxplore_py.diagnose.rounding import coarsest


@dataclass(frozen=True)
class Departure:
    """A segment with more error than its formats explain."""

    segment: Segment
    error: Error
    kind: Kind
    pattern: str
    """What the error looks like, in a sentence."""
    trainable: bool = False
    """Whether training could have made such a change."""
    is_rounding: bool = False
    """Whether rounding the baseline's weights to a shorter float explains it."""


def failing(pair: Pair, matching: Matching) -> list[Match]:
    """The failures. Those that follow one another within a layer are joined into one."""
    found, end = [], -1
    for first in matching.matches:
        if first.error.may_be_saturation or first.segment.link.ours <= end:
            continue
        run, starts, link = {first.segment.link.ours}, set(first.segment.starts), first.segment.link
        joined = set(starts)
        for later in matching.matches:
            own = later.segment
            if run.isdisjoint(i for step in pair.steps(own)[1] for i in step.inputs):
                continue
            if any(step.weighted for side in pair.steps(own) for step in side):
                break
            starts |= {start for start in own.starts if start.ours not in run}
            run.add(own.link.ours)
            if not later.error.passes:
                link, joined = own.link, set(starts)
        end, segment = link.ours, Segment(link, tuple(sorted(joined, key=lambda s: s.ours)))
        error = (
            first.error if link == first.segment.link else pair.measure(segment, matching.values)
        )
        if not error.may_be_saturation:
            found.append(Match(segment, error))
    return found


def names(pair: Pair, segment: Segment, kind: Kind | None = None) -> tuple[str, str]:
    """What the baseline and the candidate call the layer of a segment that a fault would be in."""
    theirs, ours = pair.steps(segment)
    own = _name(pair.candidate, ours, segment.link.ours, kind)
    if kind == "clipping or saturation":  # Even a mere conversion has a range.
        own = ours[-1].name
    return _name(pair.baseline, theirs, segment.link.theirs, kind), own


def _name(program: Program, steps: Sequence[Step], end: int, kind: Kind | None) -> str:
    active = [step for step in steps if step.role not in ("move", "cast")]
    weighted = [step for step in active if step.weighted]
    likely = {
        "padding": weighted or [step for step in active if step.role == "window"],
        "scale or epsilon": [step for step in active if step.role == "scale"] or weighted,
        "weights or layout": weighted,
        None: weighted,
    }.get(kind)
    if chosen := likely or active:
        return chosen[-1].name
    end = program.origin(end)
    return program.step(end).name if end else "input"


def layer_errors(pair: Pair, matches: Sequence[Match]) -> list[LayerError]:
    """One row for each of the baseline's tensors, from the link to it with the least to spare."""
    worst: dict[int, Match] = {}
    for own in matches:
        end = pair.baseline.origin(own.segment.link.theirs)
        if end not in worst or _rank(own.error) > _rank(worst[end].error):
            worst[end] = own
    rows = []
    for end, own in worst.items():
        layer, candidate_layer = names(pair, own.segment)
        error = own.error
        if end > 1 or not error.passes:
            rows.append(
                LayerError(
                    layer=layer,
                    candidate_layer=candidate_layer,
                    format=coarsest(pair.formats(own.segment)).name,
                    error_db=decibels(error.signal, error.within_range),
                    required_db=decibels(error.signal, error.explained),
                )
            )
    return rows


def _rank(error: Error) -> tuple[bool, float]:
    return not error.passes, error.within_range

"""Whether a candidate is a build of its baseline or another version, from where it departs.

A mistake in a conversion is in one place, or has the same pattern wherever it is. Training moves
the weights of many layers, or of the last ones, in no pattern at all.
"""

import math
from collections.abc import Sequence
from statistics import median

from deepxplore_py.diagnose.departures import Departure, names
from deepxplore_py.diagnose.matching import Match
from deepxplore_py.diagnose.pairs import Pair, decibels
from deepxplore_py.diagnose.program import depth

MANY = 3
RELATED_DB = 0.0
"""Weights in another order give more error than signal. Training leaves less."""
DRIFT = 2.5
"""How many times its expected error the typical layer of a version has, even within its margin."""


def judge(pair: Pair, matches: Sequence[Match], found: Sequence[Departure]) -> tuple[bool, str]:
    """Whether it is a build, and why."""
    layers = [own for own in matches if _layers(pair, own)]
    sound = sum(_layers(pair, own) for own in layers if own.error.may_be_saturation)
    total = sum(_layers(pair, own) for own in layers)
    changed = [d for d in found if d.trainable]
    # Through the noise of int8, training can look like a change of scale.
    blurred = [d for d in found if d.kind == "scale or epsilon" and _is_near(d)]
    if changed and not sound:
        return False, "None of its layers with weights computes what the baseline's does."
    if len(changed) >= MANY or sum(_decibels(d) > RELATED_DB for d in changed) > 1:
        return False, f"It has other weights than the baseline in at least {len(changed)} layers."
    # A light fine-tune that is then quantised may stay within the margin of most layers.
    drift = [own.error.within_range / (own.error.noise or math.inf) for own in layers]
    if all(d in changed + blurred for d in found) and len(drift) >= MANY and median(drift) > DRIFT:
        return False, "Most of its layers differ from the baseline's by more than rounding does."
    is_mild = bool(changed) and changed[0] is found[0] and _decibels(found[0]) > RELATED_DB
    if is_mild and is_last(pair, found[0]):
        name = names(pair, found[0].segment)[0]
        return False, f"Its last layer, {name}, has other weights, as if it was trained further."
    if sound:
        share = f"{sound} of the {total}" if sound < total else f"all {total}"
        return True, f"It computes what the baseline does in {share} layers with weights."
    if found:
        return True, "It differs from the baseline in a pattern that training does not leave."
    return True, "It computes what the baseline does at every step."


def is_wide(pair: Pair, own: Match | Departure) -> bool:
    """Whether it spans so many layers that nothing says which one departs."""
    return max(map(depth, pair.steps(own.segment))) > 2


def _layers(pair: Pair, own: Match | Departure) -> int:
    return sum(step.weighted for step in pair.steps(own.segment)[1])


def is_last(pair: Pair, departure: Departure) -> bool:
    later = {departure.segment.link.theirs}
    for step in pair.baseline.between([0], pair.baseline.outputs):
        if later.intersection(step.inputs):
            if step.weighted:
                return False
            later.update(step.outputs)
    return True


def _is_near(departure: Departure) -> bool:
    return departure.error.within_range < 10 * departure.error.allowed


def _decibels(departure: Departure) -> float:
    return decibels(departure.error.signal, departure.error.within_range)

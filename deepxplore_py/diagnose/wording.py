"""The sentences of a cause."""

import math

from deepxplore_py.diagnose.departures import Departure, names
from deepxplore_py.diagnose.pairs import Pair, decibels
from deepxplore_py.diagnose.result import Cause, Kind
from deepxplore_py.diagnose.rounding import coarsest

ADVICE: dict[Kind, str] = {
    "padding": "Compare this layer's padding in both models: its mode, and how much goes on "
    "each side. TensorFlow's \"same\" and torch's padding differ when the stride is above 1.",
    "scale or epsilon": "Compare this layer's constants in both models: a normalisation's epsilon "
    "and statistics, and any factor or quantisation scale.",
    "activation": "Check which activation the build has here, and its parameters.",
    "clipping or saturation": "Remove the limit, or calibrate again on inputs that are prepared "
    "as in use and cover their range. Or keep this layer in floating point.",
    "overflow": "Keep this layer in a wider number format, or scale its values down.",
    "weights or layout": "Check that this layer's weights and bias are the baseline's, and the "
    "order of their axes. After a flatten, check whether channels come first or last.",
    "preprocessing": "Give both models the same inputs. Compare range=, mean=, std=, channels=, "
    "size= and crop=, and check whether one of the models also does these steps itself.",
    "output": "Compare what both models do after their last layer, and the order of their outputs.",
}


def cause_of(pair: Pair, departure: Departure, constraint: str | None = None) -> Cause:
    """`constraint` is the one within which the input that showed it was found."""
    layer, candidate_layer = names(pair, departure.segment, departure.kind)
    error, form = departure.error, coarsest(pair.formats(departure.segment)).name
    sentences = [departure.pattern]
    if math.isfinite(error.raw) and error.raw > error.allowed:
        sentences.append(
            f"Given the same values as the baseline, its ratio of signal to error is "
            f"{decibels(error.signal, error.raw):.0f} dB, where {form} should give at least "
            f"{decibels(error.signal, error.allowed):.0f} dB."
        )
    if constraint:
        sentences.append(
            f"No seed that was checked shows it, but an input within {constraint} does."
        )
    return Cause(
        layer=layer,
        candidate_layer=candidate_layer,
        kind=departure.kind,
        explanation=" ".join(sentences),
        advice=ADVICE[departure.kind],
        asleep=constraint is not None,
    )

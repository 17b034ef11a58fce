"""What a diagnosis says. Every field can be written as JSON."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "padding",
    "scale or epsilon",
    "activation",
    "clipping or saturation",
    "overflow",
    "weights or layout",
    "preprocessing",
    "output",
]


@dataclass(frozen=True, kw_only=True)
class LayerError:
    """One layer's own error: both models were given the same values just before it."""

    layer: str
    candidate_layer: str
    format: str
    """The coarsest number format in the layer, such as float32, float16 or int8."""
    error_db: float
    """The ratio of signal to error, so more is better."""
    required_db: float
    """The least `error_db` that its format explains."""


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The first layer at fault."""

    layer: str
    """As the baseline's own code or file names it."""
    candidate_layer: str
    kind: Kind
    explanation: str
    advice: str
    asleep: bool
    """Whether only searched inputs showed it."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Whether a candidate is a build of its baseline, and if so, whether a layer is at fault."""

    is_build: bool | None
    """True for the same weights in another form, False for a version, None if nothing tells."""
    evidence: str
    """Why `is_build` is what it is."""
    checked: bool = False
    """Whether every layer was matched and checked, on seeds and on searched inputs."""
    unchecked: str | None = None
    """What could not be read or matched, and why."""
    cause: Cause | None = None
    layers: list[LayerError] = field(default_factory=list)
    """In the order in which the candidate computes them."""

"""What `certify` found, and how to say it."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from deepxplore_py.certify import Certificate, LayerBound, Norm, Smoothing
from deepxplore_py.messages import printable
from deepxplore_py.reporting.summary import table
from deepxplore_py.runs.rounding import show_lower, show_upper
from deepxplore_py.spaces import Space

_NORM_NAMES = {"l2": "L2", "linf": "Linf"}
_DIGITS = 4


@dataclass(frozen=True, kw_only=True)
class InputCertificate(Certificate):
    index: int
    """The input's position in its source."""
    label: int | None
    """What is certified: the model's own label or, with smoothing, the smoothed classifier's."""
    correct: bool | None
    """Whether that is the true label; None for data without labels."""


@dataclass(frozen=True)
class Summary:
    """Statistics of the margins or radii that exist among some inputs."""

    count: int
    median: float
    mean: float
    standard_error: float | None


@dataclass(frozen=True, kw_only=True)
class ModelCertificates:
    name: str
    inputs: tuple[InputCertificate, ...]
    lipschitz: float | None = None
    """A proved bound on the L2 change of the logits for each unit of L2 change of the input."""
    gradient_norm: float | None = None
    """The steepest slope found. No Lipschitz constant can be smaller."""
    layers: tuple[LayerBound, ...] = ()
    reason: str | None = None
    """Why nothing is proved of this model."""
    linear_reason: str | None = None
    """Why linear bounds did not run, although they were asked for."""

    def summary(self, field: str, *, correct: bool | None = None) -> Summary | None:
        """Of "margin" or "radius": over all inputs, or the correctly or wrongly classified."""
        chosen = (one for one in self.inputs if correct in (None, one.correct))
        values = [value for one in chosen if (value := getattr(one, field)) is not None]
        if not values:
            return None
        error = statistics.stdev(values) / math.sqrt(len(values)) if values[1:] else None
        return Summary(len(values), statistics.median(values), statistics.fmean(values), error)


@dataclass(frozen=True, kw_only=True)
class CertifyResult:
    """`str` gives what the command prints."""

    norm: Norm
    method: str
    space: Space
    smoothing: Smoothing | None
    models: tuple[ModelCertificates, ...]

    def __str__(self) -> str:
        lines = list(self._heading())
        for model in self.models:
            body = (*_distances(model, self.space), *_refusals(model), *_growth(model))
            lines += ["", model.name, *(f"  {line}".rstrip() for line in body)]
        return "\n".join(map(printable, lines))

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        keys = ("index", "label", "margin", "radius", "method", "reason")
        smoothing = {"smoothing": vars(self.smoothing)} if self.smoothing else {}
        return {
            "models": [
                {
                    "name": model.name,
                    "lipschitz": model.lipschitz,
                    **smoothing,
                    "inputs": [{key: getattr(one, key) for key in keys} for one in model.inputs],
                }
                for model in self.models
            ]
        }

    def _heading(self) -> Iterator[str]:
        yield f"{_NORM_NAMES[self.norm]} distance to the decision boundary, in {self.space.unit}"
        if not (noise := self.smoothing):
            yield "Within the radius no label changes; at the margin lies a counterexample."
            return
        yield f"Radii are of the smoothed classifier (sigma {noise.sigma:g}), not of the model."
        yield f"From {noise.samples:,} samples, each errs with a chance of at most {noise.alpha}."


def _distances(model: ModelCertificates, space: Space) -> Iterator[str]:
    labelled = model.inputs[0].correct is not None
    groups = {", correct": True, ", wrong": False} if labelled else {"": None}
    rows = []
    for field, show in (("radius", show_lower), ("margin", show_upper)):
        for name, correct in groups.items():
            if summary := model.summary(field, correct=correct):
                total = sum(correct in (None, one.correct) for one in model.inputs)
                count = f"{summary.count:,} of {total:,}"
                rows.append([field + name, count, *_figures(summary, show)])
    if rows:
        yield from table(["", "inputs", "median", "mean", "standard error"], rows)
    radii = [one.radius for one in model.inputs if one.radius]
    if space.step and (small := sum(radius < space.step for radius in radii)):
        yield f"{small:,} of {len(radii):,} radii are under one grey level: too small to matter."


def _figures(summary: Summary, show: Callable[[float, int], str]) -> list[str]:
    error = "-" if summary.standard_error is None else f"{summary.standard_error:.2g}"
    return [show(summary.median, _DIGITS), show(summary.mean, _DIGITS), error]


def _refusals(model: ModelCertificates) -> Iterator[str]:
    if model.reason:
        yield f"not certified: {model.reason}"
        if any(one.label is not None for one in model.inputs):
            yield "--method smoothing certifies the smoothed classifier of any model."
        return
    for reason, count in Counter(one.reason for one in model.inputs if one.reason).items():
        yield f"{count:,} not certified: {reason}"
    if model.linear_reason:
        yield f"Only the Lipschitz bound ran: {model.linear_reason}."


def _growth(model: ModelCertificates) -> Iterator[str]:
    if model.lipschitz is None:
        return
    slope = model.gradient_norm
    found = f"; largest gradient norm found {show_lower(slope, _DIGITS)}" if slope else ""
    yield ""
    yield f"L2 Lipschitz bound {show_upper(model.lipschitz, _DIGITS)}{found}"
    rows = [
        [one.name, f"{one.size:,}", *(show_upper(b, _DIGITS) for b in (one.factor, one.product))]
        for one in model.layers
    ]
    yield from table(["layer", "outputs", "factor", "product"], rows)

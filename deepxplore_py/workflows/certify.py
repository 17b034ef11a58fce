"""How far each input is from each model's decision boundary."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from deepxplore_py.batching import batches
from deepxplore_py.certify import Certificate, LayerBound, Norm, Prover, Smoothing
from deepxplore_py.certify.certifier import certify_batch
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.defaults import ALPHA, METHODS, NORMS, SAMPLES, SIGMA
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import Model, ModelSource, load_models
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.spaces import Space

_BATCH_VALUES = 1 << 17
_BOUNDS_BATCH_VALUES = 1 << 14


@dataclass(frozen=True, kw_only=True)
class InputCertificate(Certificate):
    index: int
    """The input's position in its source."""
    label: int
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
    norm: Norm
    method: str
    space: Space
    smoothing: Smoothing | None
    models: tuple[ModelCertificates, ...]


@standard_modes()
def certify_inputs(
    models: Sequence[ModelSource],
    inputs: DataSource,
    *,
    norm: Norm = "l2",
    method: str = "lipschitz",
    count: int | None = None,
    sigma: float = SIGMA,
    samples: int = SAMPLES,
    alpha: float = ALPHA,
    seed: int = 0,
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
    device: str = "cpu",
) -> CertifyResult:
    """Bound each input's distance to each model's decision boundary from both sides.

    Args:
        norm: "l2" or "linf", in pixel units of 0 to 1, or in raw feature units.
        method: "lipschitz"; "bounds", which also tries linear bounds and keeps the larger radius;
            or "smoothing" (with `sigma`, `samples` and `alpha`), whose radii are about the
            smoothed classifier and come without margins.
        count: Certify a class-balanced sample of this size, drawn with `seed`.
    """
    for name, value, choices in (("norm", norm, NORMS), ("method", method, METHODS)):
        if value not in choices:
            raise UsageError(f"There is no {name} {value!r}. Choose from {', '.join(choices)}.")
    smoothing = None
    if method == "smoothing":
        smoothing = Smoothing(sigma=sigma, samples=samples, alpha=alpha)
    elif (sigma, samples, alpha) != (SIGMA, SAMPLES, ALPHA):
        raise UsageError("sigma, samples and alpha are for smoothing. Add --method smoothing.")
    data = load_data(
        inputs,
        count=count,
        seed=seed,
        size=size,
        classes=classes,
        label_column=label_column,
        space=space,
    )
    loaded = load_models(models, data, device=device)
    # Each model is checked alone: they need not agree, nor even share their classes.
    prepared = [prepare([model], data, command="certify", device=device) for model in loaded]
    with progress("Certifying", len(prepared) * len(data)) as advance:
        results = [
            _smoothed(model, own, norm, smoothing, seed, device, advance)
            if smoothing
            else _proved(model, own, norm, method, device, advance)
            for (model,), own in prepared
        ]
    return CertifyResult(
        norm=norm, method=method, space=data.space, smoothing=smoothing, models=tuple(results)
    )


def _proved(
    model: Model,
    data: Dataset,
    norm: Norm,
    method: str,
    device: str,
    advance: Callable[[int], None],
) -> ModelCertificates:
    prover, linear = Prover(model, data.batch(slice(1), device)), method == "bounds"
    slope = prover.steepest_slope(next(_batches(data, _BATCH_VALUES, device)))
    labels, certificates = [], []
    for x in _batches(data, _BOUNDS_BATCH_VALUES if linear else _BATCH_VALUES, device):
        labels += model.predict(x).argmax(1).tolist()
        certificates += certify_batch(prover, x, norm, "bounds" if linear else "lipschitz")
        advance(len(x))
    return ModelCertificates(
        name=model.name,
        inputs=_for_inputs(data, labels, certificates),
        lipschitz=prover.constant,
        gradient_norm=slope,
        layers=prover.lipschitz.layers if prover.lipschitz else (),
        reason=prover.reason,
        linear_reason=prover.linear_reason if linear and not prover.reason else None,
    )


def _smoothed(
    model: Model,
    data: Dataset,
    norm: Norm,
    smoothing: Smoothing,
    seed: int,
    device: str,
    advance: Callable[[int], None],
) -> ModelCertificates:
    labels, certificates = [], []
    scale = 1.0 if norm == "l2" else math.prod(data.shape) ** -0.5
    for row, index in enumerate(data.index.tolist()):
        x = data.batch(slice(row, row + 1), device)[0]
        label, radius = smoothing.certify(model, x, hash((seed, index)))
        labels.append(label)
        certificates.append(
            Certificate(radius=radius * scale, method="smoothing")
            if radius
            else Certificate(reason="the smoothed classifier's vote is too close")
        )
        advance(1)
    return ModelCertificates(name=model.name, inputs=_for_inputs(data, labels, certificates))


def _batches(data: Dataset, values: int, device: str) -> Iterator[Tensor]:
    for rows in batches(len(data), data.space.size, values):
        yield data.batch(rows, device)


def _for_inputs(
    data: Dataset, labels: list[int], certificates: list[Certificate]
) -> tuple[InputCertificate, ...]:
    correct = [None] * len(data) if data.y is None else (data.y == labels).tolist()
    rows = zip(data.index.tolist(), labels, correct, certificates, strict=True)
    return tuple(
        InputCertificate(index=index, label=label, correct=right, **vars(certificate))
        for index, label, right, certificate in rows
    )

"""How far each input is from each model's decision boundary."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from deepxplore_py.batching import batches
from deepxplore_py.certify import Certificate, Norm, Prover, Smoothing
from deepxplore_py.certify.certifier import certify_batch
from deepxplore_py.certify.margins import NO_LABEL
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.defaults import ALPHA, METHODS, NORMS, SAMPLES, SIGMA
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import Model, ModelSource, TaskSource, load_models
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.reporting.certify import CertifyResult, InputCertificate, ModelCertificates

_BATCH_VALUES = 1 << 17
_BOUNDS_BATCH_VALUES = 1 << 14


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
    task: TaskSource | None = None,
    check: bool = True,
    device: str = "cpu",
) -> CertifyResult:
    """Bound each input's distance to each model's decision boundary from both sides.

    Args:
        norm: "l2" or "linf", in pixel units of 0 to 1, or in the raw units of other inputs.
        method: "lipschitz"; "bounds", which also tries linear bounds and keeps the larger radius;
            or "smoothing" (with `sigma`, `samples` and `alpha`), whose radii are about the
            smoothed classifier and come without margins.
        count: Certify a class-balanced sample of this size, drawn with `seed`.
        task: "classify", for a classifier whose outputs are taken for another task's.
        check: Stop first if a model's accuracy is implausible.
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
    loaded = load_models(models, data, task=task, device=device)
    # Each model is checked alone: they need not agree, nor even share their classes.
    prepared = [
        prepare([model], data, command="certify", task=task, device=device, check=check)
        for model in loaded
    ]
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
        outputs = model.attempt(x)
        labels += outputs.argmax(1).masked_fill(outputs[:, 0].isnan(), NO_LABEL).tolist()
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
    scale = 1.0 if norm == "l2" else data.space.size**-0.5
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
        InputCertificate(
            index=index,
            label=None if label == NO_LABEL else label,
            correct=right,
            **vars(certificate),
        )
        for index, label, right, certificate in rows
    )

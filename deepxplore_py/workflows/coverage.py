"""How much of each model a set of inputs exercises."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from deepxplore_py.batching import batches
from deepxplore_py.coverage import (
    BoundaryCoverage,
    Coverage,
    NeuronCoverage,
    Profile,
    SectionCoverage,
    StrongActivationCoverage,
    TopKCoverage,
)
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.data.matching import conformed
from deepxplore_py.defaults import CRITERIA, SECTIONS, THRESHOLD, TOP_K
from deepxplore_py.errors import DataError, ModelError, UsageError
from deepxplore_py.messages import progress, tell
from deepxplore_py.models import (
    Activations,
    Model,
    ModelSource,
    TaskSource,
    Whitebox,
    check_models,
    load_models,
)
from deepxplore_py.models.loading.align import framed
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.prepare import loading_notes

_PROFILED = ("kmnc", "nbc", "snac")
_BATCH_VALUES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class ModelCoverage:
    name: str
    covered: int
    total: int
    """Neurons, or for KMNC their sections, or for NBC both ends of their ranges."""
    constant: int | None
    """Neurons left out of `total` as they never varied on the profile; None without a profile."""
    uncovered: tuple[tuple[str, int], ...]
    """The layer and channel of each neuron with something left to cover."""

    @property
    def share(self) -> float:
        return self.covered / self.total


@dataclass(frozen=True, kw_only=True)
class CoverageResult:
    criterion: str
    inputs: int
    models: tuple[ModelCoverage, ...]


@standard_modes()
def measure_coverage(
    models: Sequence[ModelSource],
    inputs: DataSource,
    *,
    criterion: str = "nc",
    threshold: float = THRESHOLD,
    profile: DataSource | None = None,
    sections: int = SECTIONS,
    top_k: int = TOP_K,
    task: TaskSource | None = None,
    regression: bool = False,
    check: bool = True,
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
    device: torch.device | str = "cpu",
) -> CoverageResult:
    """Measure one coverage criterion for each model.

    Args:
        criterion: "nc" (with `threshold`), "kmnc" (with `sections`), "nbc", "snac" or "tknc"
            (with `top_k`).
        profile: Inputs that give each neuron's usual range, for "kmnc", "nbc" and "snac".
        task: What the outputs mean, for the check. `regression` stands for "regress".
        check: Stop first if a model's accuracy is implausible.
    """
    _check_criterion(criterion, has_profile=profile is not None)
    data = load_data(inputs, size=size, classes=classes, label_column=label_column, space=space)
    loaded = load_models(models, data, task=task, regression=regression, device=device)
    loaded, data = framed(
        loaded, replace(data, source=None) if isinstance(inputs, Dataset) else data
    )
    usual = None
    if profile is not None and criterion in _PROFILED:
        usual = _load_profile(profile, data, label_column, space)
        usual = usual if isinstance(profile, Dataset) else framed(loaded, usual)[1]
    whiteboxes = [_with_neurons(model) for model in loaded]
    tell(loading_notes(loaded, data))
    if check:
        _check_each(loaded, data)

    results = []
    with progress("Measuring", len(loaded) * (len(data) + len(usual or ()))) as advance:
        for model in whiteboxes:
            ranges = Profile.of(_observe(model, usual, device, advance)) if usual else None
            coverage = _start(criterion, model, ranges, threshold, sections, top_k)
            for activations in _observe(model, data, device, advance):
                coverage.update(activations)
            results.append(_summarise(model, coverage, ranges))
    return CoverageResult(criterion=criterion, inputs=len(data), models=tuple(results))


def _check_criterion(criterion: str, *, has_profile: bool) -> None:
    if criterion not in CRITERIA:
        raise UsageError(f"There is no criterion {criterion!r}. Choose from {', '.join(CRITERIA)}.")
    if criterion in _PROFILED and not has_profile:
        raise UsageError(
            f"{criterion} compares each neuron with its usual range. "
            "Give inputs to take the ranges from, such as the training set, with --profile DATA."
        )
    if has_profile and criterion not in _PROFILED:
        tell([f"{criterion} does not use the profile; {', '.join(_PROFILED)} do."])


def _check_each(models: Sequence[Model], data: Dataset) -> None:
    """Alone, since models that are only measured need not agree, nor even share their classes."""
    for model in models:
        check_models([model], model.task.with_truth(data, model.outputs, model.class_names))


def _load_profile(
    source: DataSource, data: Dataset, label_column: str | None, space: str | None
) -> Dataset:
    size = data.shape[1:] if "size" in data.space.model_options else None
    usual = load_data(source, size=size, label_column=label_column, space=space, split="train")  # type: ignore[arg-type]
    tell(f"(profile) {note}" for note in usual.notes)
    return conformed(usual, data.space, "--profile")


def _with_neurons(model: Model) -> Whitebox:
    if isinstance(model, Whitebox) and model.layers:
        return model
    raise ModelError(
        " ".join([f"{model.name} ({model.info.runtime}) does not show its neurons.", *model.notes])
        + " Measure the PyTorch, Keras or float ONNX model that it was made from."
    )


def _observe(
    model: Whitebox, data: Dataset, device: torch.device | str, advance: Callable[[int], None]
) -> Iterator[Activations]:
    widest = max(math.prod(data.shape), sum(layer.size for layer in model.layers))
    for rows in batches(len(data), widest, _BATCH_VALUES):
        yield model.observe(data.batch(rows, device))[1]
        advance(rows.stop - rows.start)


def _start(
    criterion: str,
    model: Whitebox,
    ranges: Profile | None,
    threshold: float,
    sections: int,
    top_k: int,
) -> Coverage:
    if ranges is None:
        if criterion == "tknc":
            return TopKCoverage(model.layers, top_k)
        return NeuronCoverage(model.layers, threshold)
    if not ranges.varies.any():
        raise DataError(
            f"No neuron of {model.name} varies over the profile, so there are no ranges. "
            "Give more, and different, inputs with --profile."
        )
    if criterion == "kmnc":
        return SectionCoverage(model.layers, ranges, sections)
    kind = BoundaryCoverage if criterion == "nbc" else StrongActivationCoverage
    return kind(model.layers, ranges)


def _summarise(model: Whitebox, coverage: Coverage, ranges: Profile | None) -> ModelCoverage:
    neurons = [(layer.name, channel) for layer in model.layers for channel in range(layer.size)]
    return ModelCoverage(
        name=model.name,
        covered=int(coverage.covered.count_nonzero()),
        total=coverage.covered.numel(),
        constant=None if ranges is None else int((~ranges.varies).sum()),
        uncovered=tuple(neurons[target] for target in coverage.targets().tolist()),
    )

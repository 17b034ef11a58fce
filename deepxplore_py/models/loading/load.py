"""From what the user names to models that are ready for their data."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.errors import DeepXploreError, ModelError, UsageError
from deepxplore_py.models.adapter import Adapter, WhiteboxAdapter
from deepxplore_py.models.base import Model, ModelInfo, Whitebox
from deepxplore_py.models.loading.align import TaskSource, align, load_task
from deepxplore_py.models.loading.forms import form_of
from deepxplore_py.models.loading.heads import choose_heads
from deepxplore_py.models.loading.identity import hash_model
from deepxplore_py.models.loading.live import runtime_of
from deepxplore_py.models.loading.names import unique_names
from deepxplore_py.models.loading.places import Opener
from deepxplore_py.models.loading.probe import Opened, adapt, probes
from deepxplore_py.models.runtime import ALL, FAILURES, reason
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.modes import exact_cuda, standard_modes
from deepxplore_py.tasks import Regress, Task

ModelSource: TypeAlias = str | os.PathLike[str] | ModelSpec | Model | Callable[..., Any]
"""A MODEL string, a path, a live model or function, a `ModelSpec`, or a loaded `Model`."""


@standard_modes()
def load_models(
    sources: Sequence[ModelSource],
    data: Dataset,
    *,
    task: TaskSource | None = None,
    regression: bool = False,
    device: torch.device | str = "cpu",
) -> list[Model]:
    """Load models, fit them to the data and to each other, and give each a name of its own.

    Args:
        task: What their outputs mean. By default it is told from them and from the labels.
        regression: Their outputs are measured by distance, as values are.
    """
    listed = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise UsageError("No model was given. Name one with -m MODEL.")
    device = usable_device(device)
    specs = [source if isinstance(source, Adapter) else _as_spec(source) for source in listed]
    names = unique_names(specs)
    named = (spec.task for spec in specs if isinstance(spec, Adapter) and not spec.detected)
    given = next(named, None) if task is None else load_task(task)
    expected = given or (Regress() if regression else None)
    with torch.no_grad(), exact_cuda() if device.type == "cuda" else nullcontext():
        models = _adapted(specs, names, data, probes(data, device), expected)
    return [*align(models, data, given, values=regression)]


def _adapted(
    specs: Sequence[ModelSpec | Adapter],
    names: Sequence[str],
    data: Dataset,
    x: Tensor,
    task: Task | None,
) -> list[Adapter]:
    opened = [
        spec if isinstance(spec, Adapter) else _open(spec, name, data, x, task)
        for spec, name in zip(specs, names, strict=True)
    ]
    heads = [
        each.heads if isinstance(each, Opened) else {str(each.runtime.head): each.evidence.outputs}
        for each in opened
    ]
    asked = [_asked(each, task) if isinstance(each, Opened) else None for each in opened]
    models = []
    for each, name, (head, why) in zip(
        opened, names, choose_heads(names, heads, asked, data), strict=True
    ):
        if isinstance(each, Adapter):
            models.append(replace(each, info=replace(each.info, name=name)))
            continue
        with _explaining(each.spec, name):
            model = adapt(each, head, data.space, x)
        # Only now, since a lazily built network has no weights until it has run.
        model.info = replace(model.info, sha256=hash_model(each.spec, each.runtime))
        if why:
            model.notes += (f"Of {name}'s outputs, only {head} is tested: {why}. See head=.",)
        models.append(model)
    return models


def _asked(opened: Opened, task: Task | None) -> str | None:
    decodes = opened.decoder or (task and task.decodes)
    return opened.spec.head or (ALL if decodes and len(opened.heads) > 1 else None)


def with_network(model: Whitebox, network: Any) -> Whitebox:
    """The same name, preprocessing and device around another network, such as a retrained one."""
    assert isinstance(model, WhiteboxAdapter)
    runtime = runtime_of(network, model.example.device)
    runtime.head = model.runtime.head
    with torch.no_grad():
        runtime.fit(model.example)
        tracer = runtime.tracer(model.example)
    assert tracer
    info = replace(model.info, spec=None, sha256=runtime.digest(), runtime=runtime.name)
    return replace(model, info=info, runtime=runtime, tracer=tracer)


def usable_device(name: torch.device | str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except Exception as error:
        raise UsageError(
            f"The device {name} cannot be used: {reason(error)}. Use --device cpu."
        ) from error


def _as_spec(source: Any) -> ModelSpec:
    if isinstance(source, str):
        return ModelSpec.parse(source).resolved()
    return (source if isinstance(source, ModelSpec) else ModelSpec(source)).resolved()


def _open(spec: ModelSpec, name: str, data: Dataset, x: Tensor, task: Task | None) -> Opened:
    with _explaining(spec, name):
        form = form_of(spec)
        with torch.enable_grad():  # A factory may train its model.
            runtime = form.load(spec, x.device)
        runtime.bind(data.space)
        opener = Opener(runtime, spec, data.space, x, task)
        (preprocess, heads), decoder = opener.open()
    info = ModelInfo(
        name=name,
        spec=str(spec) if isinstance(spec.source, str) and not callable(spec.decode) else None,
        sha256=None,
        runtime=runtime.name,
        runs_code=form.runs_code or spec.decoder_code is not None,
    )
    return Opened(
        runtime=runtime,
        spec=spec,
        info=info,
        preprocess=preprocess,
        heads=heads,
        decoder=decoder,
        notes=opener.note(name),
    )


@contextmanager
def _explaining(spec: ModelSpec, name: str) -> Iterator[None]:
    label = spec.source if isinstance(spec.source, str) else name
    try:
        yield
    except DeepXploreError as error:
        raise type(error)(f"Cannot use {label}. {error}") from error
    except FAILURES as error:
        fix = " Check that the file is whole, and is what its name says." if spec.path else ""
        cause = f"{type(error).__name__}: {reason(error)}"
        raise ModelError(f"Cannot load {label}: {cause}.{fix}") from error

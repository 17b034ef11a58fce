"""Learn how to call a model by trying it on a few inputs. Nothing here depends on timing."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.data.dataset import Dataset, units
from deepxplore_py.errors import DeepXploreError, ModelError
from deepxplore_py.models.adapter import Adapter, WhiteboxAdapter, finite
from deepxplore_py.models.base import ModelInfo, OutputKind
from deepxplore_py.models.preprocess import Preprocess
from deepxplore_py.models.runtime import Runtime, Tracer, agree, reason
from deepxplore_py.models.spec import ModelSpec, format_options

PROBES = 5
CACHE_FLOATS = 2_600_000
"""Activations per call that keep a CPU in its cache."""
CPU_BYTES = 600_000_000
GPU_SHARE = 0.25
"""The memory that one call may take."""
BYTES_PER_FLOAT = 12
"""What a backward pass needs for each activation."""


def adapt(
    runtime: Runtime,
    spec: ModelSpec,
    info: ModelInfo,
    data: Dataset,
    *,
    regression: bool,
    device: torch.device,
) -> Adapter:
    """Fit a runtime to the data."""
    x = _probes(data, device)
    preprocess = _fit(runtime, spec, x)
    x = preprocess(x)
    outputs = finite(runtime.run(x), "It")
    if not agree(finite(runtime.run(x), "It"), outputs, 1e-5):
        raise ModelError(
            "It gives different answers to the same input, even in evaluation mode, so no finding "
            "could be reproduced. Turn off its dropout or noise (look for training=True)."
        )
    notes = []
    alone = finite(torch.cat([runtime.run(row) for row in x.split(1)]), "It")
    independent = agree(alone, outputs, 1e-3)
    if not independent:
        notes.append(f"{info.name}'s answers depend on the batch, so it sees one input at a time.")
    try:
        tracer = runtime.tracer(x, not regression)
    except Exception as error:
        tracer = None
        notes.append(
            f"{info.name} has no gradients or neurons, so it only judges: {reason(error)}."
        )
    kind = "values" if regression else _kind(spec, runtime, tracer, outputs)
    binary = not regression and outputs.shape[1] == 1
    if binary and not tracer and torch.equal(outputs, outputs.round()) and outputs.max() > 1:
        raise ModelError("It returns labels, not scores. Pass predict_proba in place of predict.")
    floats = max(tracer.floats if tracer else 12 * x[0].numel(), math.prod(data.shape))
    settings: dict[str, Any] = {
        "info": info,
        "spec": spec,
        "runtime": runtime,
        "preprocess": preprocess,
        "kind": kind,
        "outputs": outputs.shape[1] + binary,
        "binary": binary,
        "batch_size": _batch_size(floats, device) if independent else 1,
        "example": x,
        "class_names": runtime.class_names,
        "notes": tuple(notes),
    }
    return WhiteboxAdapter(tracer=tracer, **settings) if tracer else Adapter(**settings)


def _probes(data: Dataset, device: torch.device) -> Tensor:
    """Inputs from across the data. The last image is noise, so that the images always differ."""
    x = units(data.spread(PROBES).batch(slice(None)))
    if data.is_image:
        x[-1] = torch.rand(data.shape, generator=torch.Generator().manual_seed(0))
    return x.to(device)


def _fit(runtime: Runtime, spec: ModelSpec, x: Tensor) -> Preprocess:
    """The first arrangement of the inputs that the model takes."""
    if x.ndim != 4 and (wrong := {"size", "channels", "layout"} & set(spec.options)):
        raise ModelError(f"{min(wrong)}= is for images, but the inputs are feature rows. Drop it.")
    wanted = runtime.preprocess.with_options(spec)
    try:
        return _first_accepted(runtime, wanted, x, free_layout=spec.layout is None)
    except DeepXploreError:
        raise
    except Exception as error:
        inputs = "x".join(map(str, x.shape[2:])) + f" images with {x.shape[1]} channel(s)"
        inputs = inputs if x.ndim == 4 else f"rows of {x.shape[1]} features"
        raise ModelError(
            f"It does not take the inputs, {inputs}: {reason(error)}. {_remedy(runtime, wanted, x)}"
        ) from error


def _first_accepted(
    runtime: Runtime, wanted: Preprocess, x: Tensor, *, free_layout: bool = True
) -> Preprocess:
    errors: list[Exception] = []
    for preprocess in _arrangements(wanted, x, runtime.shape, free_layout):
        try:
            runtime.fit(preprocess(x))
            return preprocess
        except DeepXploreError:
            raise
        except Exception as error:
            errors.append(error)
    declared = ", ".join(str(n or "any") for n in runtime.shape or ())
    raise errors[0] if errors else ValueError(f"its input has shape (N, {declared})")


def _arrangements(
    wanted: Preprocess, x: Tensor, declared: tuple[int | None, ...] | None, free_layout: bool
) -> Iterator[Preprocess]:
    """Ways to hand over the same values, the framework's custom first."""
    plain = [wanted]
    if x.ndim == 4 and free_layout:
        plain.append(replace(wanted, layout="nhwc" if wanted.layout == "nchw" else "nchw"))
    if x.ndim == 4 and x.shape[1] == 1 and wanted.channels is None:
        coloured = [replace(preprocess, channels="rgb") for preprocess in plain]
        plain = coloured if 3 in (len(wanted.mean), len(wanted.std)) else plain + coloured
    shapes = [tuple(preprocess(x[:1]).shape[1:]) for preprocess in plain]
    for preprocess, shape in zip(plain, shapes, strict=True):
        if declared is None or _matches(shape, declared):
            yield preprocess
    for preprocess, shape in zip(plain, shapes, strict=True):
        flat, squeezed = (math.prod(shape),), tuple(n for n in shape if n != 1)
        guesses = [flat, squeezed, (*flat, 1), (1, *flat)]
        if declared is not None:
            known = tuple(n or 0 for n in declared)
            guesses = [known] if tuple(n for n in known if n != 1) in (flat, squeezed) else []
        yield from (replace(preprocess, shape=s) for s in dict.fromkeys(guesses) if s != shape)


def _matches(shape: tuple[int, ...], declared: tuple[int | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        wanted in (None, n) for n, wanted in zip(shape, declared, strict=True)
    )


def _remedy(runtime: Runtime, wanted: Preprocess, x: Tensor) -> str:
    """Name the options under which the model does take the images."""
    if x.ndim != 4:
        return "Give it the features that it was trained on."
    sides = [n for n in runtime.shape or () if n and n > 4]
    sizes = [tuple(sides)] if len(sides) == 2 else [(n, n) for n in (28, 32, 224)]
    changes: list[dict[str, Any]] = [{"channels": "gray"}, *({"size": size} for size in sizes)]
    changes += [{"size": size, "channels": "gray"} for size in sizes]
    for change in changes:
        try:
            _first_accepted(runtime, replace(wanted, **change), x)
        except Exception:
            continue
        return f"It runs with ,{format_options(change)} after the model."
    return "Check that they are its kind of input, or set size=, channels= or layout=."


def _kind(spec: ModelSpec, runtime: Runtime, tracer: Tracer | None, outputs: Tensor) -> OutputKind:
    bounded = bool(outputs.min() >= 0 and outputs.max() <= 1 + 1e-3)
    if spec.output == "logits":
        return "logits"
    if spec.output == "probabilities":
        if not bounded:
            raise ModelError(
                f"Its outputs run from {outputs.min():.3g} to {outputs.max():.3g}, so they are "
                "not probabilities. Drop output=probabilities."
            )
        return "probabilities"
    if tracer and tracer.has_head:
        return "probabilities" if bounded else "logits"
    if outputs.shape[1] == 1:
        return "probabilities" if bounded and not (tracer and tracer.layers) else "logits"
    slack = 2e-3 + min(0.5, runtime.step * outputs.shape[1] / 2)
    return "probabilities" if bounded and (outputs.sum(1) - 1).abs().max() <= slack else "logits"


def _batch_size(floats: int, device: torch.device) -> int:
    wanted, memory = min(max(CACHE_FLOATS // floats, 8), 2048), CPU_BYTES
    if device.type == "cuda":
        # Of its whole memory, not of what is free now, so that a run can be repeated.
        total = torch.cuda.get_device_properties(device).total_memory
        wanted, memory = 16384, int(GPU_SHARE * total)
    return max(1, min(wanted, memory // (BYTES_PER_FLOAT * floats)))

"""From what the user names to models that are ready for their data."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import torch

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.errors import DeepXploreError, ModelError, UsageError
from deepxplore_py.models.adapter import WhiteboxAdapter, exact_cuda
from deepxplore_py.models.base import Model, ModelInfo, Whitebox
from deepxplore_py.models.forms import form_of
from deepxplore_py.models.live import runtime_of
from deepxplore_py.models.probe import adapt
from deepxplore_py.models.runtime import Runtime, reason
from deepxplore_py.models.spec import ModelSpec

ModelSource: TypeAlias = str | os.PathLike[str] | ModelSpec | Model | Callable[..., Any]
"""A MODEL string, a path, a live model or function, a `ModelSpec`, or a loaded `Model`."""


def load_models(
    sources: Sequence[ModelSource],
    data: Dataset,
    *,
    regression: bool = False,
    device: torch.device | str = "cpu",
) -> list[Model]:
    """Load each model, fit it to the shape of the data, and give it a name of its own."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise UsageError("No model was given. Name one with -m MODEL.")
    device = usable_device(device)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each
    # batch faults its memory in anew, which takes a tenth of a small model's time.
    torch.empty(31 << 20, dtype=torch.uint8)
    specs = [source if isinstance(source, Model) else _as_spec(source) for source in listed]
    return [
        _renamed(spec, name)
        if isinstance(spec, Model)
        else _load(spec, name, data, regression, device)
        for spec, name in zip(specs, _unique_names(specs), strict=True)
    ]


def with_network(model: Whitebox, network: Any) -> Whitebox:
    """The same name, preprocessing and device around another network, such as a retrained one."""
    assert isinstance(model, WhiteboxAdapter)
    runtime = runtime_of(network, model.example.device)
    with torch.no_grad():
        runtime.fit(model.example)
        tracer = runtime.tracer(model.example, model.kind != "values")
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


def _load(
    spec: ModelSpec, name: str, data: Dataset, regression: bool, device: torch.device
) -> Model:
    is_text = isinstance(spec.source, str)
    try:
        form = form_of(spec)
        with torch.inference_mode(False):
            runtime = form.load(spec, device)
            info = ModelInfo(
                name=name,
                spec=str(spec) if is_text else None,
                sha256=None,  # A lazily built network has no weights until it has run.
                runtime=runtime.name,
                runs_code=form.runs_code,
            )
            with torch.no_grad(), exact_cuda() if device.type == "cuda" else nullcontext():
                model = adapt(runtime, spec, info, data, regression=regression, device=device)
        model.info = replace(info, sha256=_hash_model(spec, runtime))
        return model
    except Exception as error:
        label = spec.source if is_text else name
        if isinstance(error, DeepXploreError):
            raise type(error)(f"Cannot use {label}. {error}") from error
        fix = " Check that the file is whole, and is what its name says." if spec.path else ""
        cause = f"{type(error).__name__}: {reason(error)}"
        raise ModelError(f"Cannot load {label}: {cause}.{fix}") from error


def _hash_model(spec: ModelSpec, runtime: Runtime) -> str | None:
    if spec.path and not runtime.external_weights:
        weights: str | None = _hash_files(spec.path)
    else:
        weights = runtime.digest()
    # The spec names the scaler, but another fit under that name is another model.
    return _hash_hashes([weights or "", _hash_files(spec.scaler)]) if spec.scaler else weights


def _hash_files(path: Path) -> str:
    """A file's SHA-256, or that of a folder's file hashes in order."""
    if path.is_dir():
        return _hash_hashes(_hash_files(file) for file in sorted(path.rglob("*")) if file.is_file())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_hashes(hashes: Iterable[str]) -> str:
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def _renamed(model: Model, name: str) -> Model:
    if model.name != name:
        model = copy.copy(model)
        model.info = replace(model.info, name=name)
    return model


def _unique_names(specs: Sequence[ModelSpec | Model]) -> list[str]:
    """The shortest name that no other model could have, or else a numbered one."""
    choices = [_possible_names(spec) for spec in specs]
    names: list[str] = []
    for i, own in enumerate(choices):
        taken = {name for other in choices[:i] + choices[i + 1 :] for name in other}
        name = next((name for name in own if name not in taken), own[0])
        numbered = (f"{name}-{n}" for n in range(2, len(specs) + 2))
        if name in names:
            name = next(n for n in numbered if n not in names and n not in taken)
        names.append(name)
    return names


def _possible_names(spec: ModelSpec | Model) -> list[str]:
    if spec.name:
        return [spec.name]
    assert isinstance(spec, ModelSpec)
    if spec.path and spec.lam is not None:
        width = f"-width{spec.width:g}" if spec.width else ""
        return [f"{spec.path.stem}-lam{spec.lam:g}{width}"]
    if path := spec.weights or spec.path:
        return [path.stem, path.name, f"{path.parent.name}-{path.stem}"]
    if spec.factory:
        where, name = spec.factory
        module = Path(where).stem if where.endswith(".py") else where.split(".")[-1]
        generic = name.split("_")[0] in ("build", "create", "get", "load", "make", "model", "net")
        return [module, name] if generic else [name, module]
    if isinstance(spec.source, str):
        return [Path(spec.source[3:]).name]
    owner = getattr(spec.source, "__self__", spec.source)
    own = getattr(owner, "name", None) or getattr(owner, "__name__", None)
    return [own.strip("<>") if isinstance(own, str) else type(owner).__name__]

"""Models that Python code supplies: live objects, factories and plain functions."""

import inspect
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models.backends.banners import without_banners
from deepxplore_py.models.backends.function import FunctionRuntime
from deepxplore_py.models.backends.torch import files as torch_files
from deepxplore_py.models.backends.torch.keras import KerasOnTorch
from deepxplore_py.models.backends.torch.runtime import TorchRuntime, private_copy
from deepxplore_py.models.loading import factories
from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.modes import standard_modes


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    found = factories.imported(*spec.factory) if spec.factory else nullcontext(spec.source)
    # A factory may start TensorFlow, or set torch's default type.
    starts = spec.factory and "tensorflow" not in sys.modules and find_spec("tensorflow")
    with without_banners() if starts else nullcontext(), standard_modes(), found as source:
        model = constructed(source)
    if spec.weights and model is spec.source and not isinstance(model, nn.Module):
        raise UsageError("weights= would change your model. Load them yourself, or pass a factory.")
    return runtime_of(model, device, spec.weights)


def runtime_of(model: Any, device: torch.device, weights: Path | None = None) -> Runtime:
    if isinstance(model, nn.Module):
        model = getattr(model, "_orig_mod", model)  # torch.compile would hide the calls.
        parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
        module = private_copy(model.module if parallel else model)
        if weights:
            torch_files.load_weights(module, weights)
        if (keras := sys.modules.get("keras")) and isinstance(module, keras.Layer):
            return KerasOnTorch(module, device)
        scripted = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
        return (torch_files.ScriptRuntime if scripted else TorchRuntime)(module, device)
    if _is_keras(model):
        from deepxplore_py.models.backends.tensorflow.runtime import KerasRuntime

        return KerasRuntime(model, weights)
    if weights:
        raise UsageError("weights= is for torch and Keras models. Load them in the factory.")
    # scikit-learn's estimators, and those that copy its interface.
    methods = ("predict_proba", "decision_function", "predict")
    method = next((getattr(model, name) for name in methods if hasattr(model, name)), None)
    function = model if callable(model) else method
    if not callable(function):
        raise ModelError(
            f"It is of type {type(model).__name__}. Give a torch module, a Keras model, "
            "or a function from a batch to scores."
        )
    return FunctionRuntime(function)


def constructed(source: Any) -> Any:
    """What a class, or a function that needs no argument, returns. Anything else is the model."""
    if inspect.isclass(source):
        return source()
    if isinstance(source, nn.Module) or _is_keras(source):
        return source
    try:
        signature = inspect.signature(source)
        signature.bind()
    except (TypeError, ValueError):
        return source
    takes_batch = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
    return source if takes_batch else source()


def _is_keras(model: Any) -> bool:
    keras, legacy = sys.modules.get("keras"), sys.modules.get("tf_keras")
    if legacy and isinstance(model, legacy.Model):
        return True
    return bool(keras and isinstance(model, keras.Layer) and keras.config.backend() == "tensorflow")

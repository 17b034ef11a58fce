"""Models that Python code supplies: live objects, factories and plain functions."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from deepxplore_py.errors import ModelError
from deepxplore_py.models.pytorch import TorchRuntime, private_copy
from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    model = _from_factory(*spec.factory) if spec.factory else _built(spec.source)
    if isinstance(model, nn.Module):
        return TorchRuntime(private_copy(model), device)
    raise ModelError("Only torch modules load so far.")


def _from_factory(where: str, name: str) -> Any:
    # As for a script, its neighbours can be imported; as for `python -m`, the current folder.
    folder = str(Path(where).parent if where.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        module = _run_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
        try:
            found = reduce(getattr, name.split("."), module)
        except AttributeError:
            names = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
            raise ModelError(f"{where} has no {name}. It has: {', '.join(names)}.") from None
        return _built(found)
    except SystemExit as error:
        raise ModelError(
            f'{where} exits when imported. Put its script under `if __name__ == "__main__":`.'
        ) from error
    finally:
        sys.path.remove(folder)


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Check the path.")
    # Two files of one name, or one that is named like an installed package, must not collide.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    found = importlib.util.spec_from_file_location(name, path)
    assert found and found.loader
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _built(source: Any) -> Any:
    """What a class, or a function that needs no argument, returns. Anything else is the model."""
    if inspect.isclass(source):
        return source()
    if isinstance(source, nn.Module) or is_keras(source):
        return source
    try:
        signature = inspect.signature(source)
        signature.bind()
    except (TypeError, ValueError):
        return source
    takes_batch = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
    return source if takes_batch else source()


def is_keras(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Layer)

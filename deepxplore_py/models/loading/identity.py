"""The hash by which a run knows a model again. No path goes into it, so a worker's is the same."""

import dis
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from deepxplore_py.models.loading.factories import source_files
from deepxplore_py.models.loading.projects import is_installed
from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec

_LIBRARIES = ("torch.", "keras.", "deepxplore_py.", "builtins")


def hash_model(spec: ModelSpec, runtime: Runtime) -> str | None:
    if spec.path and not runtime.external_weights:
        weights: str | None = _hash_files(spec.path)
    else:
        weights = runtime.digest()
    # The spec names the scaler, but another fit under that name is another model.
    others = [*([_hash_files(spec.scaler)] if spec.scaler else []), *_code(spec)]
    if spec.decoder_code or callable(spec.decode):
        others += _code(ModelSpec(spec.decode))
    return _hash_hashes([weights or "", *others]) if others else weights


def _hash_files(path: Path) -> str:
    """A file's SHA-256, or that of a folder's file hashes in order."""
    if path.is_dir():
        return _hash_hashes(_hash_files(file) for file in sorted(path.rglob("*")) if file.is_file())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_hashes(hashes: Iterable[str]) -> str:
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def _code(spec: ModelSpec) -> list[str]:
    if spec.factory:
        files = sorted(map(_hash_files, source_files(spec.factory[0])))
        return [*files, spec.factory[1]] if files else []
    # A live model reaches a worker as bytecode, without its source.
    return sorted({_spelt(code) for code in _own_code(spec.source)})


def _own_code(source: Any) -> Iterator[CodeType]:
    """Of the user's functions and classes that a live model is made of, or refers to."""
    waiting, seen = [source], {}
    while waiting:
        if id(thing := waiting.pop()) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, FunctionType):
            waiting.append(getattr(thing, "__wrapped__", None))
            if _is_own(thing):
                yield thing.__code__
                waiting += _referred(thing)
        elif inspect.isclass(thing):
            bases = (base for base in thing.__mro__ if not base.__module__.startswith(_LIBRARIES))
            waiting += [part for base in bases for part in vars(base).values() if _is_code(part)]
        elif isinstance(thing, partial):
            waiting += [thing.func, *thing.args]
        elif inspect.ismethod(thing) or isinstance(thing, staticmethod | classmethod):
            waiting += [thing.__func__, type(getattr(thing, "__self__", None))]
        elif isinstance(thing, nn.Module):
            waiting += [type(thing), *thing.children(), *filter(_is_code, vars(thing).values())]
        elif callable(thing) or thing is source:
            waiting += [type(thing), *getattr(type(thing), "_flatten_layers", lambda _: ())(thing)]


def _is_code(thing: Any) -> bool:
    return isinstance(thing, FunctionType | staticmethod | classmethod)


def _is_own(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    generated = file.startswith(("<eval_with_key", "<frozen"))
    return not (generated or is_installed(file) or str(function.__module__).startswith(_LIBRARIES))


def _referred(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It may be empty.
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += (part for part in code.co_consts if isinstance(part, CodeType))
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                yield function.__globals__.get(step.argval)


def _spelt(part: Any) -> str:
    """Code without its file and line numbers, and sets without their order."""
    if isinstance(part, CodeType):
        return _spelt((part.co_code, part.co_names, part.co_consts))
    if isinstance(part, tuple):
        return f"({', '.join(map(_spelt, part))})"
    return ascii(sorted(map(_spelt, part)) if isinstance(part, frozenset) else part)

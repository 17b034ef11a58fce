"""The hash by which a run knows a model again."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec


def hash_model(spec: ModelSpec, runtime: Runtime) -> str | None:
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

"""What a run records of how it was started."""

import hashlib
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from deepxplore_py.constraints import Constraint
from deepxplore_py.constraints.loading import is_file
from deepxplore_py.data import Dataset
from deepxplore_py.runs import Manifest, Summary
from deepxplore_py.runs.records import DataRecord, ModelRecord, Progress, Verdicts
from deepxplore_py.search import shard_size
from deepxplore_py.workflows.prepare import class_names, loading_notes
from deepxplore_py.workflows.shard import Searcher


def recorded(value: Any) -> Any:
    """An argument in the form that run.json records, and that a command could repeat."""
    if isinstance(value, Constraint):
        return value.spec
    if isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
        return str(Path(value).resolve())
    return value if value is None or isinstance(value, str | int) else list(value)


def first_manifest(searcher: Searcher, data: Dataset, arguments: dict[str, Any]) -> Manifest:
    """A run before its first shard."""
    panel = searcher.engine.panel
    files = [Path(source) for source in arguments["constraints"] if is_file(source)]
    return Manifest(
        version=version("deepxplore-py"),
        settings=arguments,
        constraint_files={str(f): hashlib.sha256(f.read_bytes()).hexdigest() for f in files},
        models=[
            ModelRecord(
                **asdict(model.info),
                gradients=i in panel.steering,
                certificate=searcher.constants[i] if searcher.constants else None,
            )
            for i, model in enumerate(panel.models)
        ],
        data=DataRecord(
            source=data.source,
            sha256=_digest(data),
            count=len(data),
            shape=list(data.shape),
            class_names=list(data.class_names or class_names(panel.models)),
        ),
        summary=Summary(
            constraints={constraint.spec: Verdicts() for constraint in searcher.constraints},
            odd=[0] * len(panel.models),
        ),
        coverage=[],
        notes=[*loading_notes(panel.models, data), *panel.notes()],
        progress=Progress(shards=0, rounds=0, seed_coverage=[], coverage=[]),
    )


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256()
    step = shard_size(data.shape, torch.device("cpu"))
    for start in range(0, len(data), step):
        digest.update(data.x[start : start + step].tobytes())
    digest.update(b"" if data.y is None else data.y.tobytes())
    return digest.hexdigest()

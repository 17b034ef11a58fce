"""What a run records of how it was started."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from deepxplore_py.batching import batches
from deepxplore_py.constraints import Constraint, ConstraintSource, Rng, kind_of
from deepxplore_py.data import Dataset
from deepxplore_py.data.load import DEMO_DIGITS_FILE
from deepxplore_py.defaults import DEMO_DIGITS
from deepxplore_py.messages import tell
from deepxplore_py.models import Model, ModelSpec
from deepxplore_py.models.loading.check import truth_of
from deepxplore_py.models.loading.soundness import Examination, sample_of
from deepxplore_py.pipeline.paths import portable, portable_spec, without_home
from deepxplore_py.pipeline.prepare import loading_notes
from deepxplore_py.pipeline.shard import ShardSearcher
from deepxplore_py.runs import Manifest, Summary
from deepxplore_py.runs.records import DataRecord, ModelRecord, Progress, TaskRecord, Verdicts
from deepxplore_py.tasks import Task


def recorded(value: Any, folder: Path) -> Any:
    """An argument in the form that run.json records, and that a command could repeat."""
    if isinstance(value, Constraint):
        return value.spec
    if isinstance(value, Task) or callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    if isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
        return portable(value, folder)
    if isinstance(value, str) and ".py:" in value:
        return portable_spec(str(ModelSpec(value).resolved()), folder)
    return value if value is None or isinstance(value, str | int) else list(value)


def first_manifest(
    searcher: ShardSearcher,
    data: Dataset,
    folder: Path,
    arguments: dict[str, Any],
    constraints: Sequence[ConstraintSource],
) -> tuple[Manifest, Dataset]:
    """A run before its first shard, and the sample of the seeds that it keeps."""
    ensemble, task, sample = searcher.engine.ensemble, searcher.engine.task, sample_of(data)
    seen = [Examination(model, task, sample, str(searcher.device)) for model in ensemble.models]
    truths = [truth_of(task, sample.y, each.scores) for each in seen]
    if sample.y is None and task.discrete:
        sample = replace(sample, y=task.predictions(seen[0].scores).numpy().astype(int))
    texts = (str(source) for source in constraints if isinstance(source, str | os.PathLike))
    files = [Path(re.sub(r"(?<=\.py):[\w.]+$", "", text)) for text in texts]
    tell(unequal := list(_unequal_confidences(ensemble.models, seen)))
    detected = ensemble.models[0].detected
    manifest = Manifest(
        version=version("deepxplore-py"),
        settings={"constraints": [recorded(each, folder) for each in constraints], **arguments},
        constraint_files={
            portable(file, folder): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in files
            if os.path.isfile(file)  # noqa: PTH113 (allows long names)
        }
        | {
            f"<{own.spec}>": _edits_digest(own, sample)
            for own in searcher.constraints
            if kind_of(own.spec) is Constraint
        },
        models=[
            ModelRecord(
                **asdict(replace(model.info, spec=portable_spec(model.info.spec, folder))),
                gradients=i in ensemble.steering,
                certificate=searcher.constants[i] if searcher.constants else None,
                outputs=model.outputs,
                reading=model.kind,
                behaviour=seen[i].behaviour(),
                faults=list(map(without_home, seen[i].faults(truths[i], data.class_names))),
            )
            for i, model in enumerate(ensemble.models)
        ],
        task=TaskRecord(
            name=task.name, options=task.options, reason=detected.reason if detected else None
        ),
        data=DataRecord(
            source=_source(data, folder),
            sha256=_digest(data),
            count=len(data),
            shape=list(data.shape),
            space=data.space.kind,
            class_names=list(data.class_names),
        ),
        summary=Summary(
            constraints={constraint.spec: Verdicts() for constraint in searcher.constraints},
            odd=[0] * len(ensemble.models),
        ),
        coverage=[],
        notes=list(
            map(without_home, [*loading_notes(ensemble.models, data), *ensemble.notes(), *unequal])
        ),
        progress=Progress(shards=0, rounds=0, seed_coverage=[], coverage=[]),
    )
    return manifest, sample


def _unequal_confidences(models: Sequence[Model], seen: Sequence[Examination]) -> Iterator[str]:
    """A second softmax changes no label, so no search would show it."""
    task, first = models[0].task, seen[0].scores
    for model, other in zip(models[1:], (each.scores for each in seen[1:]), strict=True):
        if (shares := task.confidences(other)) and task.answers(other) == task.answers(first):
            apart = float(np.median(np.abs(np.subtract(shares, task.confidences(first) or ()))))
            if apart > 0.3:
                yield (
                    f"{models[0].name} and {model.name} give the same labels, but probabilities "
                    f"that differ by {apart:.2f}. If one is a build of the other, run compare."
                )


def _edits_digest(constraint: Constraint, sample: Dataset) -> str:
    """A constraint of the user's own has no file to hash, so it is known by what it does."""
    edits = constraint.sample(sample.batch(slice(8)), Rng(0))
    return hashlib.sha256(edits.x.numpy().tobytes()).hexdigest()


def _source(data: Dataset, folder: Path) -> str | None:
    if data.source == str(DEMO_DIGITS_FILE.resolve()):
        return DEMO_DIGITS
    return data.source and portable(data.source, folder)


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256()
    for rows in batches(len(data), data.space.size):
        digest.update(data.x[rows].tobytes())
    digest.update(b"" if data.y is None else data.y.tobytes())
    return digest.hexdigest()

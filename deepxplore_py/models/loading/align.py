"""Give models one task, and their classes one order."""

from collections.abc import Sequence
from dataclasses import replace

from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.loading import factories
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.tasks import Detected, Task, detect, task_named

TaskSource = str | Task | type[Task]
"""A task's name, `file.py:Name`, or the task itself."""


def load_task(source: TaskSource) -> Task:
    if isinstance(source, str):
        if (factory := ModelSpec(source).resolved().factory) is None:
            return task_named(source)
        with factories.imported(*factory) as found:
            source = found
    task = source() if isinstance(source, type) else source
    if not isinstance(task, Task):
        raise ModelError(f"A task must be a subclass of Task, not {type(task).__name__}.")
    return task


def align(
    models: Sequence[Adapter], data: Dataset, task: Task | None, *, values: bool
) -> list[Adapter]:
    detected: Detected | None = None
    if task is None:
        detected = detect([model.evidence for model in models], data, values=values)
        task = task_named(detected.task)
    first = next((model for model in models if model.evidence.class_names), models[0])
    return [_read(model, task, detected, first) for model in models]


def _read(model: Adapter, task: Task, detected: Detected | None, first: Adapter) -> Adapter:
    try:
        reading = task.read(model.evidence)
    except ModelError as error:
        question = f" {detected.question}" if detected and detected.question else ""
        raise ModelError(f"Cannot use {model.name}. {error}{question}") from error
    names, notes = model.evidence.class_names, model.notes
    if order := _order(model, first):
        reading, names = replace(reading, order=order), first.evidence.class_names
        note = f"{model.name} lists its classes in another order, so they are matched by name."
        notes = tuple(dict.fromkeys([*notes, note]))
    outputs = reading.arranged(model.evidence.outputs).shape[1]
    return replace(
        model,
        task=task,
        detected=detected,
        reading=reading,
        outputs=outputs,
        class_names=names,
        notes=notes,
    )


def _order(model: Adapter, first: Adapter) -> tuple[int, ...] | None:
    """Where the model has each of the first's classes, unless that is where they are."""
    own, theirs = ([n.casefold() for n in m.evidence.class_names] for m in (model, first))
    if len(own) != len(theirs):
        return None
    places = {name: place for place, name in enumerate(own)}
    moved = [name for name, other in zip(theirs, own, strict=True) if name != other]
    if not any(name in places for name in moved):
        return None
    if len(places) < len(own) or places.keys() != set(theirs):
        raise ModelError(
            f"{model.name} and {first.name} name their classes differently, and have some at other "
            f"places: {listing(moved)}. Compare models that were trained on the same classes."
        )
    return tuple(places[name] for name in theirs)

"""Give models one task, and their classes one order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing
from deepxplore_py.errors import ModelError
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.base import Model
from deepxplore_py.models.loading import factories
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.tasks import TASKS, Detected, Task, recognise, task_named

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
    if task.name not in TASKS and not getattr(task, "threshold", 0) > 0:
        raise ModelError(f"The task {task.name} needs a threshold above 0, for a gap to exceed.")
    return task


def align(
    models: Sequence[Adapter], data: Dataset, task: Task | None, *, values: bool
) -> list[Adapter]:
    detected: Detected | None = None
    models = [_in_space(model, data) for model in models]
    if task is None:
        detected = recognise([model.evidence for model in models], data, values=values)
        task = task_named(detected.task)
    first = next((model for model in models if model.evidence.class_names), models[0])
    return [_read(model, task, detected, first) for model in models]


def in_order(models: Sequence[Model], names: Sequence[str]) -> list[Model]:
    """The models with their classes in this order, if all of them name just these classes."""
    adapters = cast(list[Adapter], list(models))
    if not all(sorted(model.evidence.class_names) == sorted(names) for model in adapters):
        return list(models)
    first = replace(adapters[0], evidence=replace(adapters[0].evidence, class_names=tuple(names)))
    return [_read(model, model.task, model.detected, first) for model in adapters]


def framed(models: Sequence[Model], data: Dataset) -> tuple[list[Model], Dataset]:
    """The data as the models' task needs it, and the models ready for that."""
    task, detected = models[0].task, models[0].detected
    whole = task.framed(data, [model.preprocess for model in models])
    if whole is data:
        return list(models), data
    adapters = [replace(cast(Adapter, model), space=whole.space) for model in models]
    return [
        replace(m, detected=detected) for m in align(adapters, whole, task, values=False)
    ], whole


def _in_space(model: Adapter, data: Dataset) -> Adapter:
    return replace(
        model, evidence=replace(model.evidence, window=data.space.window(model.preprocess))
    )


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
    width = reading.arranged(model.evidence.outputs).shape[1]
    outputs = width if reading.classes is None else reading.classes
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

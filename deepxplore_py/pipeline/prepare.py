"""What every workflow starts with: models that are loaded, and known to fit the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from deepxplore_py.data import Dataset
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import tell
from deepxplore_py.models import Model, ModelSource, TaskSource, check_models, load_models
from deepxplore_py.models.loading.align import framed
from deepxplore_py.models.loading.check import check_outputs
from deepxplore_py.tasks import TASKS, Task

SUITS = {
    "certify": ("classify",),
    "retrain": ("classify",),
    "audit": ("classify",),
    "augment": tuple(TASKS),
    "augment --label vote": ("classify", "multilabel"),
    "augment into class folders": ("classify",),
}
"""The tasks of each command that does not take them all."""


def require_suited(command: str | None, task: Task, why: str = "") -> None:
    if command in SUITS and task.name not in (suited := SUITS[command]):
        raise UsageError(
            f"{command} is for the task {' or '.join(suited)}, and these models have the task "
            f"{task.name}{why and f': {why}'}."
        )


def prepare(
    sources: Sequence[ModelSource],
    data: Dataset,
    *,
    command: str | None = None,
    task: TaskSource | None = None,
    regression: bool = False,
    device: str = "cpu",
    check: bool = True,
) -> tuple[list[Model], Dataset]:
    """Load the models, put the data's labels in their terms, and pass on what loading noted.

    A `command` that takes only some tasks settles any doubt about the task. Others stop and ask.
    """
    models = load_models(sources, data, task=task, regression=regression, device=device)
    first = models[0]
    if first.detected and first.detected.question and command is None:
        raise UsageError(first.detected.question)
    require_suited(command, first.task, first.detected.reason if first.detected else "")
    check_outputs(models)
    models, data = framed(models, data)
    data = first.task.with_truth(data, first.outputs, class_names(models))
    data = replace(data, class_names=data.class_names or class_names(models))
    tell(loading_notes(models, data))
    if check:
        check_models(models, data)
    return models, data


def class_names(models: Sequence[Model]) -> tuple[str, ...]:
    return next((model.class_names for model in models if model.class_names), ())


def loading_notes(models: Sequence[Model], data: Dataset) -> list[str]:
    own = (note for model in models for note in model.notes)
    return [*data.notes, *own, *list(_other_views(models, data))[:1]]


def _other_views(models: Sequence[Model], data: Dataset) -> Iterator[str]:
    for a, b in combinations(models, 2):
        views = [data.space.view(model.preprocess) for model in (a, b)]
        if views[0] != views[1]:
            yield (
                f"{a.name} sees {views[0]} of each input, and {b.name} sees {views[1]}. They may "
                "disagree for that alone. If one is a build of the other, give both the same "
                "size=, crop= and fit=, or like=hf:NAME."
            )

"""The tasks by name."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from deepxplore_py.errors import UsageError
from deepxplore_py.tasks.base import Task
from deepxplore_py.tasks.classify import Classify
from deepxplore_py.tasks.detect import Detect
from deepxplore_py.tasks.embed import Embed
from deepxplore_py.tasks.multilabel import Multilabel
from deepxplore_py.tasks.regress import Regress
from deepxplore_py.tasks.segment import Segment

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "multilabel": Multilabel,
    "embed": Embed,
    "detect": Detect,
    "segment": Segment,
}


def task_named(name: str) -> Task:
    if (kind := TASKS.get(name.strip().lower())) is None:
        raise UsageError(
            f"There is no task {name!r}. Choose from {', '.join(TASKS)}, or give file.py:YourTask."
        )
    return kind()


def recorded_task(name: str, options: Mapping[str, Any]) -> Task:
    """The task of a run folder. One that was a user's own can be shown, but cannot judge."""
    if "threshold" in options or name not in TASKS:
        return _Foreign(name, options.get("threshold", 0.0))
    return TASKS[name]().tuned(**options)


class _Foreign(Task):
    def __init__(self, name: str, threshold: float) -> None:
        self._name, self.threshold = name, threshold

    @property
    def name(self) -> str:
        return self._name

    def _refusal(self) -> UsageError:
        return UsageError(
            f"This run has a task of its own, {self.name}, and no code is run on a run folder's "
            "word. Give it again with --task."
        )

    def gap(self, a: Tensor, b: Tensor) -> Tensor:
        raise self._refusal()

    def answers(self, scores: Tensor) -> list[Any]:
        raise self._refusal()

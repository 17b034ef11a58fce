"""What the tasks have in common whose answers lie at places in a photo."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from deepxplore_py.data import Dataset
from deepxplore_py.data.frames import whole_frames
from deepxplore_py.errors import ModelError
from deepxplore_py.spaces import Preprocess
from deepxplore_py.spaces.preprocess import Window
from deepxplore_py.tasks.base import Task, class_name
from deepxplore_py.tasks.reading import Evidence


class OnPhotos(Task):
    """Scores are in the shared frame, whatever each network sees of it."""

    spatial = True
    output_layer = None
    same_outputs = "classes"
    good_skill = 0.3

    @property
    def options(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload]

    def framed(self, data: Dataset, networks: Sequence[Preprocess]) -> Dataset:
        return whole_frames(data, networks)

    def _window(self, evidence: Evidence) -> Window:
        if evidence.window is None:
            raise ModelError(f"The task {self.name} is for images. Give images, or another --task.")
        return evidence.window


def named(label: int, names: Sequence[str]) -> str:
    name = class_name(label, names)
    return f"class {name}" if name.isdecimal() else name

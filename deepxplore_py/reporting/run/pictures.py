"""The pictures of a report, within a limit on their bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from deepxplore_py.reporting.page import data_uri, image_uri, looks, room
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.run import Run

MAX_BYTES = 8 * 2**20
OVERLAY = 320
"""The longest side of a picture with an answer on it, whose captions must stay legible."""
MAX_FILE_BYTES = 2**15
"""A PNG of up to CRISP pixels a side is smaller than this."""


class Pictures:
    """Small images go in as they were saved, and the page draws their difference.

    Large ones go in as thumbnails, with one more for the difference, since JPEG would blur it.
    """

    @classmethod
    def of(cls, run: Run) -> "Pictures | None":
        """None if the run's inputs cannot be drawn."""
        blank = run.space.picture(np.zeros(run.space.stored_shape, run.space.dtype))
        return None if blank is None else cls(run, looks(blank.shape))

    def __init__(self, run: Run, looks: list[str]) -> None:
        self._run, self.looks = run, looks
        self.uris: list[str] = []
        self._numbers: dict[str, int] = {}
        self._seeds: dict[str, np.ndarray] = {}
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes >= MAX_BYTES

    def add(self, finding: Finding) -> dict[str, Any]:
        """A card's `pictures`, each a caption and a place in `uris`, and its `difference`.

        `saved` is the place of the finding's very file, if the page holds that. `overlays` pair
        each model with the place of its answer, if the task draws answers.
        """
        return self._inputs(finding) | (self._overlays(finding) if self._run.task.spatial else {})

    def _overlays(self, finding: Finding) -> dict[str, Any]:
        run, names = self._run, self._run.manifest.data.class_names
        picture: Any = run.space.picture(run.input(finding))

        def overlay(model: int) -> int:
            draw = partial(run.task.overlay, picture, finding, model, names)
            return self._drawn(f"{finding.file}\0{model}", draw, OVERLAY)

        answered = enumerate(finding.labels)
        return {"overlays": [(n, overlay(n)) for n, answer in answered if answer is not None]}

    def _inputs(self, finding: Finding) -> dict[str, Any]:
        if "crisp" in self.looks and finding.file.endswith(".png"):
            before, after = self._as_saved(finding.seed_file), self._as_saved(finding.file)
            if finding.constraint is None:
                return {"pictures": [("seed", before)], "saved": after}
            views = [("seed", before), ("input", after)]
            return {"pictures": views, "difference": (before, after), "saved": after}
        space, seed = self._run.space, self._seed(finding)
        views = [("seed", self._drawn(finding.seed_file, lambda: space.picture(seed)))]
        if finding.constraint is None:
            return {"pictures": views}
        x = self._run.input(finding)
        views.append(("input", self._drawn(finding.file, lambda: space.picture(x, seed))))
        change = self._drawn(f"{finding.file}\0", lambda: _difference(space.change_map(seed, x)))
        return {"pictures": views, "difference": (None, change)}

    def _seed(self, finding: Finding) -> np.ndarray:
        """A small one is kept, for its findings under the other constraints."""
        if (seed := self._seeds.get(finding.seed_file)) is None:
            seed = self._run.seed(finding)
        if seed.nbytes <= MAX_FILE_BYTES:
            self._seeds[finding.seed_file] = seed
        return seed

    def _as_saved(self, name: str) -> int:
        if name not in self._numbers:
            with self._run.file(name).open("rb") as file:
                self._keep(name, data_uri("image/png", file.read(MAX_FILE_BYTES)))
        return self._numbers[name]

    def _drawn(self, name: str, draw: Callable[[], Any], side: int | None = None) -> int:
        if name not in self._numbers:
            self._keep(name, image_uri(draw(), side))
        return self._numbers[name]

    def _keep(self, name: str, uri: str) -> None:
        self._numbers[name] = len(self.uris)
        self.uris.append(uri)
        self._bytes += len(uri)


def _difference(change: np.ndarray) -> np.ndarray:
    """Mid grey where nothing changed, and black or white at the largest change."""
    block = -(-max(change.shape[:2]) // room(change.shape))
    if block > 1 or change.shape[2] > 1:
        change = _extremes(change, block)
    return (128 + change * (127 / (abs(change).max() or 1))).astype(np.uint8)


def _extremes(change: np.ndarray, block: int) -> np.ndarray:
    """The largest change in each block, so that one of a few pixels survives shrinking."""
    high, low = change, change
    for axis in (0, 1):
        starts = np.arange(0, change.shape[axis], block)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    high, low = high.max(2, keepdims=True), low.min(2, keepdims=True)
    # Where both are as large, as under linf, the block's first value decides.
    rises = np.where(high == -low, change[::block, ::block, :1] >= 0, high > -low)
    return np.where(rises, high, low)

"""The pictures of a report, within a limit on their bytes."""

from typing import Any

import numpy as np

from deepxplore_py.errors import DeepXploreError
from deepxplore_py.reporting.page import CRISP, THUMBNAIL, data_uri, image_uri
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.run import Run

MAX_BYTES = 8 * 2**20
MAX_FILE_BYTES = 2**15
"""A PNG of up to CRISP pixels a side is smaller than this."""


class Pictures:
    """Small images go in as they were saved, and the page draws their difference.

    Large ones go in as thumbnails, with a third for the difference, since JPEG would blur it.
    """

    @classmethod
    def of(cls, run: Run) -> "Pictures | None":
        """None if the run's inputs cannot be drawn."""
        blank = run.space.picture(np.zeros(run.space.stored_shape, run.space.dtype))
        return None if blank is None else cls(run, crisp=max(blank.shape[:2]) <= CRISP)

    def __init__(self, run: Run, *, crisp: bool) -> None:
        self._run, self.crisp = run, crisp
        self.uris: list[str] = []
        self.problems: list[str] = []
        self._numbers: dict[str, int] = {}
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes >= MAX_BYTES

    def add(self, finding: Finding) -> list[int] | None:
        """The places in `uris` of the seed, the input and so on. None if they cannot be read."""
        try:
            if self.crisp and finding.file.endswith(".png"):
                return [self._as_saved(finding.seed_file), self._as_saved(finding.file)]
            seed, x = self._run.seed(finding), self._run.input(finding)
        except (DeepXploreError, OSError) as error:
            self.problems.append(str(error))
            return None
        space = self._run.space
        pictures: list[Any] = [space.picture(seed), space.picture(x, seed)]
        numbers = list(map(self._drawn, (finding.seed_file, finding.file), pictures))
        if finding.constraint is None:
            return numbers
        return [
            *numbers,
            self._drawn(f"{finding.file}\0difference", _difference(space.change_map(seed, x))),
        ]

    def _as_saved(self, name: str) -> int:
        if name not in self._numbers:
            with self._run.file(name).open("rb") as file:
                self._keep(name, data_uri("image/png", file.read(MAX_FILE_BYTES)))
        return self._numbers[name]

    def _drawn(self, name: str, x: np.ndarray) -> int:
        if name not in self._numbers:
            self._keep(name, image_uri(x))
        return self._numbers[name]

    def _keep(self, name: str, uri: str) -> None:
        self._numbers[name] = len(self.uris)
        self.uris.append(uri)
        self._bytes += len(uri)


def _difference(change: np.ndarray) -> np.ndarray:
    """Mid grey where nothing changed, and black or white at the largest change."""
    # Each block keeps its extremes, so that a change of a few pixels survives shrinking.
    block = -(-max(change.shape[:2]) // THUMBNAIL)
    high, low = change, change
    for axis in (0, 1):
        starts = np.arange(0, change.shape[axis], block)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    high, low = high.max(2, keepdims=True), low.min(2, keepdims=True)
    # Where both are as large, as under linf, the block's first value decides.
    rises = np.where(high == -low, change[::block, ::block, :1] >= 0, high > -low)
    change = np.where(rises, high, low)
    return (128 + change * (127 / (abs(change).max() or 1))).astype(np.uint8)

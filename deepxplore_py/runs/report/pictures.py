"""The pictures of a report, within a limit on their bytes."""

import numpy as np

from deepxplore_py.errors import DeepXploreError
from deepxplore_py.runs.page import CRISP, THUMBNAIL, data_uri, image_uri
from deepxplore_py.runs.records import Finding
from deepxplore_py.runs.run import Run

MAX_BYTES = 8 * 2**20
MAX_FILE_BYTES = 2**15
"""A PNG of up to CRISP pixels a side is smaller than this."""


class Pictures:
    """Small images go in as they were saved, and the page draws their difference.

    Large ones go in as thumbnails, with a third for the difference, since JPEG would blur it.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.crisp = max(run.manifest.data.shape[1:]) <= CRISP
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
        numbers = [self._drawn(finding.seed_file, seed), self._drawn(finding.file, x)]
        if finding.constraint is None:
            return numbers
        return [*numbers, self._drawn(f"{finding.file}\0difference", _difference(seed, x))]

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


def _difference(seed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Mid grey where nothing changed, and black or white at the largest change."""
    change = x.astype(np.int16) - seed
    # Each block keeps its extremes, so that a change of a few pixels survives shrinking.
    block = -(-max(x.shape[:2]) // THUMBNAIL)
    high, low = change, change
    for axis in (0, 1):
        starts = np.arange(0, x.shape[axis], block)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    high, low = high.max(2, keepdims=True), low.min(2, keepdims=True)
    # Where both are as large, as under linf, the block's first value decides.
    rises = high + low + 0.5 * np.sign(change[::block, ::block, :1]) >= 0
    change = np.where(rises, high, low)
    return (128 + change * (127 / max(abs(change).max(), 1))).astype(np.uint8)

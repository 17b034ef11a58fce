"""The columns of a CSV file, a Parquet file or a data frame, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from deepxplore_py.errors import DataError
from deepxplore_py.spaces.table import Column

LABEL_COLUMNS = ("label", "class", "target", "y", "outcome")


class Sheet(ABC):
    title: str
    """What messages call it."""
    names: list[str]
    """Empty for a column that has no name."""
    length: int
    notes: list[str]

    @abstractmethod
    def describe(self, positions: Sequence[int]) -> tuple[list[Column], dict[int, np.ndarray]]:
        """What these columns hold, and for each that is text, the codes of all its rows."""

    @abstractmethod
    def numbers(self, rows: np.ndarray, positions: Sequence[int]) -> np.ndarray:
        """Rising rows of some columns of numbers, with NaN where a value is missing."""

    @abstractmethod
    def error(self, row: int, position: int, problem: str) -> DataError:
        """An error that says where a cell is."""

    @abstractmethod
    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        """Write a new file that lacks these rows of data, and is otherwise the same."""


def coded(cells: Sequence[str | None]) -> tuple[tuple[str, ...], np.ndarray]:
    """The categories in sorted order, and each cell's position among them. None becomes NaN."""
    categories = tuple(sorted({cell for cell in cells if cell is not None}))
    codes: dict[str | None, float] = {text: code for code, text in enumerate(categories)}
    return categories, np.array([codes.get(cell, np.nan) for cell in cells], np.float64)

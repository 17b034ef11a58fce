"""Which columns of a table are labels, ids and features."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepxplore_py import spaces
from deepxplore_py.data.labels import unify_spelling
from deepxplore_py.data.sheets import LABEL_COLUMNS, Sheet
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError
from deepxplore_py.spaces.table import Column

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)|^(index|idx|row))$|[a-z]I[dD]$")
_ENOUGH_ROWS = 20
"""Text that never repeats in this many rows is no category."""


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and (hasattr(value, "iloc") or hasattr(value, "to_pandas"))


def _open(source: Any) -> Sheet:
    # pandas and pyarrow take most of a second to import.
    if isinstance(source, Path) and source.suffix.lower() not in PARQUET_SUFFIXES:
        from deepxplore_py.data.csv_sheet import CsvSheet

        return CsvSheet(source)
    from deepxplore_py.data.frame_sheet import FrameSheet

    return FrameSheet(source)


class Table:
    """The features of a file or a data frame, read when it is indexed with [:] or rising rows."""

    dtype = np.dtype(np.float64)

    def __init__(
        self, source: Any, label_column: str | None, id_columns: Sequence[str] | None = None
    ) -> None:
        self._sheet = sheet = _open(source)
        self.notes, names = sheet.notes, sheet.names
        label = self._find_label(label_column)
        named = [p for p, name in enumerate(names) if name and (p, name) != (0, "Unnamed: 0")]
        if names and named[:1] != [0]:
            self.notes.append("The first column has no name, and is skipped as a row index.")
        described, self._codes = sheet.describe(named)
        columns = dict(zip(named, described, strict=True))
        others = [position for position in named if position != label]
        if id_columns is not None:
            ids = [self._find(name, "id_columns") for name in id_columns]
        elif ids := self._find_ids(others, columns):
            skipped = listing([names[position] for position in ids])
            self.notes.append(f"Skipped as ids, since no two rows are alike in them: {skipped}.")
        self._positions = [position for position in others if position not in ids]
        self.shape = (sheet.length, len(self._positions))
        if 0 in self.shape:
            raise DataError(f"{sheet.title} has no rows of features. Give a row for each input.")
        self.space = spaces.Table(
            shape=self.shape[1:],
            names=tuple(names[position] for position in self._positions),
            columns=tuple(columns[position] for position in self._positions),
            ids=tuple(names[position] for position in ids),
        )
        if text := [self.space.names[position] for position in self.space.text]:
            self.notes.append(f"Read as categories: {listing(text)}.")
        self.labels = None if label is None else self._read_labels(label, columns[label])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        rows, positions = np.arange(self.shape[0])[rows], self._positions
        numbers = self._sheet.numbers(rows, [p for p in positions if p not in self._codes])
        if not (text := self.space.text):
            return numbers
        x = np.empty((len(rows), len(positions)))
        x[:, np.setdiff1d(np.arange(len(positions)), text)] = numbers
        x[:, text] = np.stack([self._codes[positions[column]][rows] for column in text], 1)
        return x

    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        """Write a new file that lacks these rows of data, and is otherwise the same."""
        self._sheet.copy_without(rows, destination)

    def _find(self, name: str, option: str) -> int:
        names = self._sheet.names
        for spellings, wanted in ((names, name), ([n.lower() for n in names], name.lower())):
            if wanted in spellings:
                return spellings.index(wanted)
        raise DataError(
            f"{self._sheet.title} has no column called {name}. Its columns are "
            f"{listing([name for name in names if name], 10)}. Correct {option}."
        )

    def _find_label(self, asked: str | None) -> int | None:
        if asked:
            return None if asked.lower() == "none" else self._find(asked, "--label-column")
        folded = [name.lower() for name in self._sheet.names]
        for name in LABEL_COLUMNS:
            if name in folded:
                self.notes.append(f"The labels are the column {name} (see --label-column).")
                return folded.index(name)
        return None

    def _find_ids(self, positions: list[int], columns: dict[int, Column]) -> list[int]:
        """Columns that never repeat, and hold text or have the name of an id."""
        sheet = self._sheet
        called = {p for p in positions if _ID_NAME.search(sheet.names[p])}
        ids = [
            p
            for p in positions
            if len(columns[p].categories) == sheet.length and columns[p].dtype == "str"
            if p in called or sheet.length >= _ENOUGH_ROWS
        ]
        if numeric := [p for p in sorted(called) if p not in self._codes]:
            values = sheet.numbers(np.arange(sheet.length), numeric).T
            # Ids of 16 digits and more may round to one float.
            ids += [
                p
                for p, column in zip(numeric, values, strict=True)
                if (column == column.round()).all()
                if len(np.unique(column)) == sheet.length or abs(column).max() > 2**53
            ]
        return sorted(ids)

    def _read_labels(self, position: int, column: Column) -> np.ndarray:
        sheet, y = self._sheet, self._codes.get(position)
        if y is None:
            y = sheet.numbers(np.arange(sheet.length), [position])[:, 0].astype(np.float64)
        if column.missing.lower() == "none":  # Among labels, it is a class.
            column = Column(categories=(*column.categories, column.missing))
            y = np.nan_to_num(y, nan=len(column.categories) - 1)
        for row in np.flatnonzero(np.isnan(y))[:1]:
            raise sheet.error(row, position, "the value is missing. Fill it in or delete the row.")
        if not column.categories:
            return y
        return np.array(unify_spelling([column.categories[code] for code in y.astype(int)]))

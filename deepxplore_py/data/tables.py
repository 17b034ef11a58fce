"""CSV files as people and spreadsheets save them.

A file is read twice, first for its labels and its decimal mark and then for the rows that are
wanted, so that its text is never held in memory.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from deepxplore_py.data import numbers
from deepxplore_py.data.labels import unify_spelling
from deepxplore_py.data.text import listing, open_text
from deepxplore_py.errors import DataError

LABEL_COLUMNS = ("label", "class", "target", "y")
_DELIMITERS = "\t;|,"
"""The comma is last since it also splits the numbers of a file with decimal commas."""
_HEAD_ROWS = 30
_MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "?")

Row = tuple[int, list[str]]
"""The line's number, and its cells."""


def _rows(path: Path, delimiter: str) -> Iterator[Row]:
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
        except csv.Error as error:
            raise DataError(
                f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote."
            ) from error


def _find_delimiter(path: Path) -> str:
    with open_text(path) as file:
        lines = list(islice(filter(str.strip, file), _HEAD_ROWS))
    split = {delimiter: sum(delimiter in line for line in lines) for delimiter in _DELIMITERS}
    most = max(split.values())
    return next((d for d in _DELIMITERS if 2 * split[d] > most), ",")


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _is_header(cells: list[str]) -> bool:
    filled = _filled(cells)
    text = [cell.lower() for cell in filled if not numbers.marks_that_fit(cell)]
    names = [cell for cell in text if cell not in _MISSING]
    # pandas calls unnamed columns 0, 1, 2...
    counts_up = len(filled) > 3 and all(cell == str(i) for i, cell in enumerate(filled))
    return 2 * len(names) > len(filled) or counts_up or any(n in LABEL_COLUMNS for n in names)


def _count_titles(head: list[Row]) -> int:
    """How many rows stand above the header. Each is text, and narrower than the header."""
    count = 0
    for position, (_, cells) in enumerate(head):
        above = [len(_filled(row)) for _, row in head[:position]]
        if not _is_header(cells):
            if all(map(numbers.marks_that_fit, _filled(cells)[:1])) or len(_filled(cells)) > 2:
                break
        elif above and max(above) < len(_filled(cells)):
            count = position
    return count


class Table:
    """A CSV file's feature rows, read when it is indexed with [:] or with rising row numbers."""

    dtype = np.dtype(np.float64)

    def __init__(self, path: Path, label_column: str | None) -> None:
        self._path, self._delimiter = path, _find_delimiter(path)
        self.notes: list[str] = []
        self._names, self._skip = self._read_header()
        self._label = self._find_label(label_column)
        self._columns = self._find_features()
        self.features = tuple(self._names[column] for column in self._columns)
        self._mark = self._find_decimal_mark()
        label = self._label
        labels = [(line, "" if label is None else cells[label]) for line, cells in self._body()]
        if not labels or not self._columns:
            raise DataError(f"{path} has no rows of numbers. Give a row for each input.")
        self.shape = (len(labels), len(self._columns))
        self.labels = None if label is None else self._read_labels(labels, label)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        wanted = np.zeros(self.shape[0], bool)
        wanted[rows] = True
        # Wide tables are binary or counts, and an eighth of the size in bytes.
        x = np.zeros((wanted.sum(), self.shape[1]), np.uint8)
        chosen = (row for row, keep in zip(self._body(), wanted, strict=False) if keep)
        for position, (line, cells) in enumerate(chosen):
            values = self._read_features(line, cells)
            if x.dtype == np.uint8 and (values != values.clip(0, 255).round()).any():
                x = x.astype(np.float64)
            x[position] = values
        return x

    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        """Write a new file that lacks these rows of data, and is otherwise the same bytes."""
        unwanted, lines = set(rows), set[int]()
        for row, (last, cells) in enumerate(self._body()):
            if row in unwanted:
                breaks = len(re.findall(r"\r\n?|\n", " ".join(cells)))
                lines.update(range(last - breaks, last + 1))
        with (
            self._path.open(encoding="utf-8", newline="") as source,
            destination.open("x", encoding="utf-8", newline="") as copy,
        ):
            copy.writelines(text for line, text in enumerate(source, 1) if line not in lines)

    def _read_header(self) -> tuple[list[str], int]:
        head = list(islice(_rows(self._path, self._delimiter), _HEAD_ROWS))
        if not head:
            raise DataError(f"{self._path} is empty. Give a row of numbers for each input.")
        titles = _count_titles(head)
        line, cells = head[titles]
        if not _is_header(cells):
            self.notes.append(f"{self._path.name} has no header; its columns are x0, x1 and so on.")
            width = 1 + max(column for column, cell in enumerate(cells) if cell.strip())
            return [f"x{column}" for column in range(width)], 0
        if titles or all(map(numbers.marks_that_fit, _filled(cells))):
            self.notes.append(f"Row {line} is taken for the header, and the inputs start below it.")
        names = [" ".join(cell.split()) for cell in cells]
        if repeated := [name for name, times in Counter(_filled(names)).items() if times > 1]:
            raise DataError(
                f"{self._path}, row {line}: several columns are called {listing(repeated)}. "
                "Give each its own name."
            )
        return names, titles + 1

    def _find_label(self, asked: str | None) -> int | None:
        if asked and asked in self._names:
            return self._names.index(asked)
        folded = [name.lower() for name in self._names]
        for name in [asked.lower()] if asked else LABEL_COLUMNS:
            if name in folded:
                if not asked:
                    self.notes.append(f"The labels are the column {name} (see --label-column).")
                return folded.index(name)
        if asked and asked.lower() != "none":
            raise DataError(
                f"{self._path} has no column called {asked}. Its columns are "
                f"{listing(_filled(self._names), 10)}. Correct --label-column."
            )
        return None

    def _find_features(self) -> list[int]:
        if self._names[0] == "Unnamed: 0":
            self._names[0] = ""
        if not self._names[0]:
            self.notes.append("The first column has no name, and is skipped as a row index.")
        return [i for i, name in enumerate(self._names) if name and i != self._label]

    def _body(self) -> Iterator[Row]:
        """The rows below the header, each with a cell for every named column and no more."""
        named = [column for column, name in enumerate(self._names) if name]
        width = named[-1] + 1
        unnamed = [column for column in range(1, width) if not self._names[column]]
        for line, cells in islice(_rows(self._path, self._delimiter), self._skip, None):
            if len(cells) < width:
                raise self._error(line, len(cells), "the row ends early. Complete or delete it.")
            if _filled(cells[width:]) or _filled([cells[column] for column in unnamed]):
                raise DataError(
                    f"{self._path}, row {line} has a value outside the {len(named)} named "
                    f"columns. Name its column, or quote cells that contain {self._delimiter!r}."
                )
            yield line, cells

    def _find_decimal_mark(self) -> str:
        """The mark of the first number that can be read in one way only."""
        doubt = None
        for line, cells in self._body():
            if not any(mark in "".join(cells) for mark in ".,"):
                continue
            for column in (column for column, name in enumerate(self._names) if name):
                cell = cells[column]
                if len(marks := numbers.marks_that_fit(cell)) == 1:
                    return marks
                usual = self._delimiter == "," and "." in cell
                if not (doubt or usual) and numbers.is_ambiguous(cell):
                    doubt = self._error(line, column, _ambiguity(cell.strip()))
        if doubt:
            raise doubt
        return "."

    def _read_features(self, line: int, cells: list[str]) -> np.ndarray:
        values = numbers.parse_row([cells[column] for column in self._columns], self._mark)
        if None in values:
            column = self._columns[values.index(None)]
            raise self._not_a_number(line, column, cells[column])
        return np.array(cast(list[float], values))

    def _read_labels(self, labels: list[tuple[int, str]], column: int) -> np.ndarray:
        cells = [cell.strip() for _, cell in labels]
        values = numbers.parse_row(cells, self._mark)
        numeric = 2 * values.count(None) <= len(values)
        for (line, _), cell, value in zip(labels, cells, values, strict=True):
            if value is None and (numeric or cell.lower() in _MISSING):
                raise self._not_a_number(line, column, cell)
        return np.array(values if numeric else unify_spelling(cells))

    def _not_a_number(self, line: int, column: int, cell: str) -> DataError:
        shown = repr(cell.strip()[:40])
        if cell.strip().lower() in _MISSING:
            problem = f"the value is missing ({shown}). Fill it in or delete the row."
        elif numbers.marks_that_fit(cell):
            problem = f"{shown} differs from other rows, whose decimal mark is {self._mark!r}. "
            problem += "Use one throughout."
        else:
            problem = f"{shown} is not a number. Correct it, delete the row or the column, "
            problem += "or name the column of labels with --label-column."
        return self._error(line, column, problem)

    def _error(self, line: int, column: int, problem: str) -> DataError:
        name = self._names[column] or column + 1
        return DataError(f"{self._path}, row {line}, column {name}: {problem}")


def _ambiguity(cell: str) -> str:
    whole = cell.replace(",", "").replace(".", "")
    return (
        f"{cell} may be a fraction or {whole}, and no other number settles it. "
        f"Write {cell}0 for the fraction, or save the file without thousands separators."
    )

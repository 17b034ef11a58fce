"""Where the cells of a text table are: its delimiter, its titles, its header and its rows.

The rows stream through the standard library's reader. Those of pandas and pyarrow keep a buffer
for each column, and need over ten times the memory on a table of 50,000 columns.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import mode

from deepxplore_py.data.numbers import MISSING, are_numbers
from deepxplore_py.data.sheets import LABEL_COLUMNS
from deepxplore_py.data.text import encoding_of, listing, open_text
from deepxplore_py.errors import DataError

_DELIMITERS = "\t;|,"
"""The comma is last since it also splits the numbers of a file with decimal commas."""
_HEAD_ROWS = 30

Row = tuple[int, list[str]]
"""The line's number, and its cells."""


class Layout:
    def __init__(self, path: Path) -> None:
        self.path, self._encoding = path, encoding_of(path)
        unicode = self._encoding.startswith("utf")
        self.notes = [] if unicode else [f"{path.name} is no UTF-8, and is read as Windows-1252."]
        with open_text(path, self._encoding) as file:
            self.delimiter = _delimiter(list(islice(filter(str.strip, file), _HEAD_ROWS)))
        self.names, self._skip = self._read_header()

    def body(self) -> Iterator[Row]:
        """The rows below the header, each with a cell for each of `names`."""
        width = len(self.names)
        unnamed = [column for column in range(1, width) if not self.names[column]]
        for line, cells in islice(self._rows(), self._skip, None):
            if len(cells) < width:
                raise self.error(line, len(cells), "the row ends early. Complete or delete it.")
            if _filled(cells[width:]) or _filled([cells[column] for column in unnamed]):
                raise DataError(
                    f"{self.path}, row {line} has a value outside the {len(_filled(self.names))} "
                    f"named columns. Name its column, or quote cells that contain "
                    f"{self.delimiter!r}."
                )
            del cells[width:]
            yield line, cells

    def error(self, line: int, column: int, problem: str) -> DataError:
        name = self.names[column] or column + 1
        return DataError(f"{self.path}, row {line}, column {name}: {problem}")

    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        unwanted, lines = set(rows), set[int]()
        for row, (last, cells) in enumerate(self.body()):
            if row in unwanted:
                breaks = len(re.findall(r"\r\n?|\n", " ".join(cells)))
                lines.update(range(last - breaks, last + 1))
        encoding = self._encoding.removesuffix("-sig")  # A byte-order mark is copied as text.
        with (
            self.path.open(encoding=encoding, newline="") as source,
            destination.open("x", encoding=encoding, newline="") as copy,
        ):
            copy.writelines(text for line, text in enumerate(source, 1) if line not in lines)

    def _rows(self) -> Iterator[Row]:
        with open_text(self.path, self._encoding) as file:
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True)
            try:
                yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
            except csv.Error as error:
                raise DataError(
                    f"{self.path}, row {reader.line_num}: {error}. Look for an unclosed quote."
                ) from error

    def _read_header(self) -> tuple[list[str], int]:
        head = list(islice(self._rows(), _HEAD_ROWS))
        if not head:
            raise DataError(f"{self.path} is empty. Give a row for each input.")
        rows = [cells for _, cells in head]
        # NumPy writes its header as a comment.
        if self.delimiter == " " and rows[0][0] == "#" and _filled(rows[0][1:]):
            del rows[0][0]
        titles = _count_titles(rows)
        line, cells = head[titles]
        if not _is_header(cells, rows[titles + 1 :]):
            self.notes.append(f"{self.path.name} has no header; its columns are x0, x1 and so on.")
            return [f"x{column}" for column in range(max(_extent(cells), _width(rows)))], 0
        if titles or are_numbers(_filled(cells)).all():
            self.notes.append(f"Row {line} is taken for the header, and the inputs start below it.")
        names = [" ".join(cell.split()) for cell in cells[: _extent(cells)]]
        if repeated := [name for name, times in Counter(_filled(names)).items() if times > 1]:
            raise DataError(
                f"{self.path}, row {line}: several columns are called {listing(repeated)}. "
                "Give each its own name."
            )
        return names, titles + 1


def _delimiter(lines: list[str]) -> str:
    lines = [re.sub(r'"[^"]*"', "0", line).strip("\r\n") for line in lines]
    split = {delimiter: sum(delimiter in line for line in lines) for delimiter in _DELIMITERS}
    most = max(split.values())
    if not most:
        spaced = lines and are_numbers(lines[-1].split()).all() and len(lines[-1].split()) > 1
        return " " if spaced and not are_numbers(lines[1:] or lines).all() else ","
    # Where commas cut all lines alike, a mark that only some lines have is part of their text.
    even = split[","] and len({line.count(",") for line in lines}) == 1
    return next(d for d in _DELIMITERS if (split[d] == most if even else 2 * split[d] > most))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _extent(cells: list[str]) -> int:
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _width(rows: list[list[str]]) -> int:
    return mode(map(_extent, reversed(rows)))


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    filled = _filled(cells)
    words = [
        column
        for column, number in enumerate(are_numbers(cells).tolist())
        if not number and cells[column].strip().lower() not in MISSING
    ]
    # Categories come again further down their columns, and names do not.
    others = [row for row in below if row != cells and len(row) >= len(cells)]
    if 2 * sum(any(row[c] == cells[c] for row in others) for c in words) > len(words):
        return False
    # pandas calls unnamed columns 0, 1, 2...
    counts_up = len(filled) > 3 and all(cell == str(i) for i, cell in enumerate(filled))
    has_label = any(cells[column].strip().lower() in LABEL_COLUMNS for column in words)
    return 2 * len(words) > len(filled) or counts_up or has_label


def _count_titles(rows: list[list[str]]) -> int:
    """How many rows stand above the header. Each is text, and narrower than the header."""
    count = widest = 0
    for position, cells in enumerate(rows):
        filled = _filled(cells)
        if _is_header(cells, rows[position + 1 :]):
            count = position if len(filled) > widest else count
            if len(filled) > 1 and len(filled) + (not cells[0].strip()) >= _width(rows):
                break
        elif are_numbers(filled[:1]).any() or len(filled) > 2:
            break
        widest = max(widest, len(filled))
    return count

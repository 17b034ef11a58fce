"""CSV files as people and spreadsheets save them.

A file is read a block at a time: first for the types of its columns and its decimal mark, and then
for the cells that are wanted. Its numbers are never all held as text.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from pathlib import Path

import numpy as np

from deepxplore_py.data.layout import Layout, Row
from deepxplore_py.data.numbers import MARKS, MISSING, Cells, are_numbers
from deepxplore_py.data.sheets import Sheet, coded
from deepxplore_py.errors import DataError
from deepxplore_py.spaces.table import Column

_BLOCK_CELLS = 2**16
_STRAY = 0.1
"""Words in up to this share of a column of numbers are mistakes. More make it categories."""
_PLAIN = {dtype: Column(dtype=dtype) for dtype in ("bool", "int64", "float64")}


class CsvSheet(Sheet):
    def __init__(self, path: Path) -> None:
        self._layout = Layout(path)
        self.title, self.names, self.notes = str(path), self._layout.names, self._layout.notes
        self.length = 0
        missing, words, truths, integers = np.zeros((4, len(self.names)), np.int64)
        # In each column, the first row that only a point fits, only a comma, and both but unalike.
        self._firsts = np.full((3, len(self.names)), sys.maxsize)
        doubtful = r"\d,\d" if self._layout.delimiter == "," else r"\d[.,]\d"
        for block, cells in self._blocks(self._layout.body()):
            point, comma, absent = cells.fit("."), cells.fit(","), cells.missing()
            missing += absent.sum(0)
            words += (~(point | comma | absent)).sum(0)
            truths += cells.truths().sum(0)
            integers += cells.matching(r"^[+-]?\d+$").sum(0)
            signs = (point & ~comma, comma & ~point, point & comma & cells.matching(doubtful))
            for first, sign in zip(self._firsts, signs, strict=True):
                if sign.any():
                    np.minimum(first, self.length + sign.argmax(0), out=first, where=sign.any(0))
            self.length += len(block)
        filled = self.length - missing
        text = (words > 0) & ((words == filled) | (words > np.maximum(_STRAY * filled, 1)))
        self._firsts[:, text] = sys.maxsize
        kinds = [text, truths == self.length, integers == self.length]
        self._dtypes = np.select(kinds, ["str", "bool", "int64"], "float64").tolist()

    def describe(self, positions: Sequence[int]) -> tuple[list[Column], dict[int, np.ndarray]]:
        texts: dict[int, list[str]] = {p: [] for p in positions if self._dtypes[p] == "str"}
        for _, cells in self._layout.body() if texts else ():
            for position, column in texts.items():
                column.append(sys.intern(cells[position].strip()))
        columns, codes = {}, {}
        for position, cells in texts.items():
            # A file has one way to write a gap. Beside blank cells, NA is a country.
            gaps = [cell for cell in set(cells) if cell.lower() in MISSING and cell != "none"]
            gap = min(gaps, key=lambda cell: (MISSING.index(cell.lower()), cell), default="")
            categories, codes[position] = coded([None if c == gap else c for c in cells])
            columns[position] = Column(dtype="str", categories=categories, missing=gap)
        return [columns.get(p) or _PLAIN[self._dtypes[p]] for p in positions], codes

    def numbers(self, rows: np.ndarray, positions: Sequence[int]) -> np.ndarray:
        wanted = np.zeros(self.length, bool)
        wanted[rows] = True
        # Wide tables are binary or counts, and an eighth of the size in bytes.
        x, done, mark = np.zeros((len(rows), len(positions)), np.uint8), 0, self._decimal_mark()
        chosen: Iterable[Row] = compress(self._layout.body(), wanted)
        if narrow := 2 * len(positions) < len(self.names):
            chosen = ((line, [cells[p] for p in positions]) for line, cells in chosen)
        columns = np.arange(len(positions)) if narrow else np.array(positions, int)
        for block, cells in self._blocks(chosen) if len(positions) else ():
            values = cells.numbers(mark)[:, columns]
            if not (finite := np.isfinite(values)).all():
                for row, column in np.argwhere(~finite & ~cells.missing()[:, columns])[:1]:
                    line, texts = block[row]
                    problem = _not_a_number(texts[columns[column]].strip(), mark)
                    raise self._layout.error(line, positions[column], problem)
            if x.dtype == np.uint8 and (values != values.clip(0, 255).round()).any():
                x = x.astype(np.float64)
            x[done : done + len(block)] = values
            done += len(block)
        return x

    def error(self, row: int, position: int, problem: str) -> DataError:
        return self._layout.error(self._row(row)[0], position, problem)

    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        self._layout.copy_without(rows, destination)

    def _row(self, row: int) -> Row:
        return next(islice(self._layout.body(), row, None))

    def _blocks(self, rows: Iterable[Row]) -> Iterator[tuple[list[Row], Cells]]:
        rows = iter(rows)
        while block := list(islice(rows, max(_BLOCK_CELLS // len(self.names), 4))):
            yield block, Cells([cells for _, cells in block])

    def _decimal_mark(self) -> str:
        """The mark of the first number that can be read in one way only."""
        *settled, doubt = self._firsts.min(1).tolist()
        if min(settled) < sys.maxsize or doubt == sys.maxsize:
            return MARKS[settled.index(min(settled))]
        position = int(self._firsts[2].argmin())
        cell = self._row(doubt)[1][position].strip()
        raise self.error(
            doubt,
            position,
            f"{cell} may be a fraction or {cell.replace(',', '').replace('.', '')}, and no other "
            f"number settles it. Write {cell}0 for the fraction, or save the file without "
            "thousands separators.",
        )


def _not_a_number(cell: str, mark: str) -> str:
    if Cells([[cell]]).fit(mark).all():
        return f"{cell[:40]!r} is not a finite number. Correct it, or delete the row."
    if are_numbers([cell]).all():
        return (
            f"{cell[:40]!r} differs from other rows, whose decimal mark is {mark!r}. "
            "Use one throughout."
        )
    return f"{cell[:40]!r} is not a number, as the others there are. Correct it, or delete the row."

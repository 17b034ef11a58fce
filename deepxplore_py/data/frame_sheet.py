"""Data frames and Parquet files, whose columns say what they hold."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
from pyarrow import parquet

from deepxplore_py.data.sheets import Sheet, coded
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError
from deepxplore_py.spaces.table import Column

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


class FrameSheet(Sheet):
    def __init__(self, source: Any) -> None:
        """`source` is the path of a Parquet file, or a table of pandas, Polars or pyarrow."""
        self._source, self.notes = source, []
        self.title = str(source) if isinstance(source, Path) else "The data frame"
        table = _read_parquet(source) if isinstance(source, Path) else source
        self._frame = table if isinstance(table, pandas.DataFrame) else table.to_pandas()
        self.names, self.length = list(map(str, self._frame.columns)), len(self._frame)
        self._dtypes = self._frame.dtypes.tolist()
        if repeated := [name for name, times in Counter(self.names).items() if times > 1]:
            raise DataError(
                f"{self.title} has several columns called {listing(repeated)}. "
                "Give each its own name."
            )

    def describe(self, positions: Sequence[int]) -> tuple[list[Column], dict[int, np.ndarray]]:
        plain = {
            dtype: (Column(dtype=dtype.name), None)
            for dtype in set(self._dtypes)
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        }
        found = {p: plain.get(self._dtypes[p]) or self._described(p) for p in positions}
        codes = {p: codes for p, (_, codes) in found.items() if codes is not None}
        return [found[position][0] for position in positions], codes

    def _described(self, position: int) -> tuple[Column, np.ndarray | None]:
        series = self._frame.iloc[:, position]
        declared = isinstance(series.dtype, pandas.CategoricalDtype)
        values = series.cat.categories if declared else series.dropna()
        kind = pandas.api.types.infer_dtype(values) if len(values) else "empty"
        if kind in _NUMBERS and declared:
            return Column(dtype="category", levels=tuple(map(float, values))), None
        if kind in _NUMBERS:
            dtypes = {} if series.hasnans else {"integer": "int64", "boolean": "bool"}
            return Column(dtype=dtypes.get(kind, "float64")), None
        if declared:
            codes = series.cat.codes.to_numpy(np.float64)
            column = Column(dtype="category", categories=tuple(map(str, values)))
            return column, np.where(codes < 0, np.nan, codes)
        if kind.startswith(("mixed", "bytes", "complex", "unknown")):
            raise DataError(
                f"{self.title} holds {kind} values in the column {self.names[position]}. "
                "Give a column either numbers or text, or drop it."
            )
        cells = zip(series.tolist(), series.isna().tolist(), strict=True)
        categories, codes = coded([None if absent else str(cell) for cell, absent in cells])
        dtype = str(series.dtype) if series.dtype.kind in "mM" else "str"
        return Column(dtype=dtype, categories=categories), codes

    def numbers(self, rows: np.ndarray, positions: Sequence[int]) -> np.ndarray:
        part, dtypes = self._frame.iloc[rows, list(positions)], {self._dtypes[p] for p in positions}
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            small = dtypes <= {np.dtype(bool), np.dtype(np.uint8)}
            return np.array(part.to_numpy(np.uint8 if small else np.float64), order="C")
        return np.array(part.astype(object).where(part.notna(), np.nan), np.float64, order="C")

    def error(self, row: int, position: int, problem: str) -> DataError:
        return DataError(f"{self.title}, input {row}, column {self.names[position]}: {problem}")

    def copy_without(self, rows: Iterable[int], destination: Path) -> None:
        kept = ~np.isin(np.arange(self.length), list(rows))
        with destination.open("xb") as file:
            parquet.write_table(_read_parquet(self._source).filter(kept), file)


def _read_parquet(path: Path) -> pyarrow.Table:
    try:
        with path.open("rb") as file:
            return parquet.ParquetFile(file).read()
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise DataError(
            f"{path} cannot be read as Parquet ({error}). It is cut short, damaged or of "
            "another type. Copy it again."
        ) from error

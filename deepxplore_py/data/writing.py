"""Writing tables and arrays, without handing a spreadsheet a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.spaces import Table

SCHEMA = "feature_schema"
"""The array of an .npz that holds, as JSON, the types and categories of a table's columns."""

# Where the semicolon separates cells, what follows one starts a cell too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-=+@])")
_NUMBER_OR_DATE = re.compile(r"\s*\d[\d\s.,:/eE%+-]*")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would take for a formula or a number gets an apostrophe."""
    with path.open("x", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _text(cell: str) -> str:
    return f"'{cell}" if _NUMBER_OR_DATE.fullmatch(cell) else _FORMULA.sub("'", cell)


def write_npz(path: Path, data: Dataset, **more: np.ndarray) -> None:
    """In the form that `load_data` reads."""
    names = {"class_names": data.class_names, "feature_names": data.features}
    arrays = {"x": data.x, "y": data.y, **more}
    arrays |= {key: np.array(value) for key, value in names.items() if value}
    if isinstance(data.space, Table) and data.space.columns:
        arrays[SCHEMA] = np.array(msgspec.json.encode(data.space.columns).decode())
    with path.open("xb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]

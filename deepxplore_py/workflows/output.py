"""Writing results without overwriting anything, and without handing a spreadsheet a formula."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from deepxplore_py.data import Dataset
from deepxplore_py.errors import RunError

# Where the semicolon separates cells, what follows one starts a cell too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-=+@])")
_NUMBER_OR_DATE = re.compile(r"\s*\d[\d\s.,:/eE%+-]*")


@contextmanager
def new_folder(out: str | os.PathLike[str], source: object = None) -> Iterator[Path]:
    """Claim a new or empty folder before the work starts. If nothing comes of it, none is left."""
    folder = Path(out)
    if isinstance(source, str | os.PathLike) and folder.resolve().is_relative_to(
        Path(source).resolve()
    ):
        raise RunError(f"{folder} lies within {source}, which is only read. Choose another --out.")
    with reporting(folder):
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise RunError(f"{folder} is not an empty folder. Choose a new one for --out.")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise RunError(f"Cannot write to {folder}: permission denied. Choose another --out.")
    try:
        yield folder
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {error.filename or path}: {error.strerror or error}. "
            "Choose another --out."
        ) from error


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
    with path.open("xb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]

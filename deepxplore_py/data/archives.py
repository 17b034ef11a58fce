"""Reading .npy and .npz files without pickles, and without holding more than is asked for."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from deepxplore_py.batching import batches
from deepxplore_py.data import splits
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError

MAX_INFLATED_BYTES = 4 << 30

_DAMAGE = (
    *(OSError, EOFError, ValueError, OverflowError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_INPUTS_AND_LABELS = {
    "x": ("y", "labels"),
    "images": ("labels", "y"),
    "data": ("target", "labels", "y"),
}
"""Each may also have the name of a split before or after it, as in x_test and train_images."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        writer = "numpy.save" if path.suffix.lower() == ".npy" else "numpy.savez"
        raise DataError(
            f"{path} cannot be read as {path.suffix} ({error}). It is cut short, damaged or "
            f"of another type. Copy it again, or write it with {writer}."
        ) from error


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(file) == (1, 0)
    header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    if header[2].hasobject:
        raise DataError(
            f"{name} holds pickled Python objects, which can run code and are never loaded. "
            "Save plain arrays: x.astype(float) for numbers, names.astype(str) for text."
        )
    return header


def map_npy(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        _read_header(file, str(path))
        return np.asarray(npy.open_memmap(path, mode="r"))


class Member:
    """An array in an open .npz, read when it is indexed with [:] or with rising row numbers."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._archive, self._info = archive, info
        self._name = f"{info.filename.removesuffix('.npy')} in {archive.filename}"
        if info.compress_type != zipfile.ZIP_STORED and info.file_size > MAX_INFLATED_BYTES:
            raise DataError(
                f"{self._name} unpacks to {info.file_size / 2**30:.1f} GiB; the limit is "
                f"{MAX_INFLATED_BYTES >> 30} GiB. Save it uncompressed, or as .npy."
            )
        with archive.open(info) as file:
            self.shape, self._fortran, self.dtype = _read_header(file, self._name)
            if math.prod(self.shape) * max(self.dtype.itemsize, 1) > info.file_size:
                raise EOFError(f"{info.filename} is too short for the shape {self.shape}")

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        with self._archive.open(self._info) as file:
            if isinstance(rows, slice) or self._fortran:
                return np.atleast_1d(npy.read_array(file, allow_pickle=False))[rows]
            _read_header(file, self._name)
            row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
            sample = np.empty((len(rows), *self.shape[1:]), self.dtype)
            # Reading to the end has zipfile compare the checksum.
            for chunk in batches(self.shape[0], math.prod(self.shape[1:])):
                block = np.frombuffer(file.read((chunk.stop - chunk.start) * row_bytes), self.dtype)
                wanted = slice(*np.searchsorted(rows, [chunk.start, chunk.stop]))
                sample[wanted] = block.reshape(-1, *self.shape[1:])[rows[wanted] - chunk.start]
            return sample


class Archive:
    """The arrays of an open .npz, by their names in lower case."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._infos = {i.filename.lower().removesuffix(".npy"): i for i in archive.infolist()}

    def member(self, name: str) -> Member:
        return Member(self._archive, self._infos[name])

    def read(self, *names: str) -> np.ndarray | None:
        """The first of these arrays that is there."""
        return next((self.member(name)[:] for name in names if name in self._infos), None)

    def inputs_name(self, split: str = "test") -> str:
        names = list(self._infos)
        by_role: dict[str, str] = {}
        for stem in _INPUTS_AND_LABELS:
            for name in names:
                role, rest = splits.role_of(name)
                if role and rest.strip("_") == stem:
                    by_role.setdefault(role, name)
        known = [name for name in _INPUTS_AND_LABELS if name in names]
        if by_role and (chosen := splits.choose(by_role, split)):
            known.append(by_role[chosen])
        if known := known or [name for name in names if name == "arr_0" or len(names) == 1]:
            return known[0]
        raise DataError(
            f"{self._archive.filename} has no array called {'x_train' if by_role else 'x'}; it has "
            f"{listing(names) or 'none'}. "
            "Write it with numpy.savez(path, x=inputs, y=labels); y is optional."
        )

    def labels(self, inputs: str) -> np.ndarray | None:
        if inputs == "arr_0":
            return self.read("arr_1")
        stem = splits.role_of(inputs)[1].strip("_")
        return self.read(*(inputs.replace(stem, y) for y in _INPUTS_AND_LABELS.get(stem, ())))


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        yield Archive(archive)

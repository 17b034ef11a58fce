"""One input in one file, without loss.

A run has thousands of small files, on which the general writers and readers of Pillow and NumPy
would spend as long as the search takes. So the usual ones are put together here.
"""

import functools
import io
import struct
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from deepxplore_py.data.archives import open_npz
from deepxplore_py.data.images import open_image
from deepxplore_py.errors import DataError

_SMALL = 8192
"""An array of up to this many bytes is not compressed: that would save a disk block at most."""


def save_input(stem: str | Path, x: np.ndarray) -> Path:
    """Write an (H, W, C) image as `stem`.png, or anything that PNG cannot hold as `stem`.npz.

    A file of that name is replaced in one step, so it is whole even if the process is killed.
    """
    is_picture = x.ndim == 3 and x.shape[2] in (1, 3) and x.dtype == np.uint8
    path, content = (Path(f"{stem}.png"), _png(x)) if is_picture else (Path(f"{stem}.npz"), _npz(x))
    try:
        _create(path, content)
    except FileExistsError:
        draft = path.with_name(".draft")
        draft.unlink(missing_ok=True)
        _create(draft, content)
        draft.replace(path)
    return path


def load_input(path: Path) -> np.ndarray:
    """The array that `save_input` was given."""
    if path.suffix == ".npz":
        if (row := _small_row(path)) is not None:
            return row
        with open_npz(path) as archive:
            return archive.member(archive.inputs_name())[:]
    with open_image(path, formats=["PNG"]) as image:
        image.verify()  # Decoding alone skips the checksums.
    with open_image(path, formats=["PNG"]) as image:
        if image.mode not in ("L", "RGB"):
            raise DataError(f"{path} was changed after it was saved: its mode is {image.mode}.")
        return np.array(image).reshape(image.height, image.width, -1)


def _create(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)


def _png(x: np.ndarray) -> bytes:
    height, width, channels = x.shape
    rows = x.reshape(height, -1)
    # Each line starts with its filter: 2 stores the difference from the line above.
    lines = np.full((height, 1 + width * channels), 2, np.uint8)
    lines[:, 1:] = rows
    lines[1:, 1:] -= rows[:-1]
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 0 if channels == 1 else 2, 0, 0, 0),
        b"IDAT" + packer.compress(lines.data) + packer.flush(),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def _npz(x: np.ndarray) -> bytes:
    buffer, method = io.BytesIO(), zipfile.ZIP_DEFLATED if x.nbytes > _SMALL else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w") as archive:
        array = _npy_header(x.shape, x.dtype.str) + x.tobytes()
        archive.writestr(zipfile.ZipInfo("x.npy"), array, method)
    return buffer.getvalue()


@functools.lru_cache
def _npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


_NO_ROW = _npz(np.empty(0))
_ROW_START = _NO_ROW.index(b"PK\x01\x02")
"""The zip's directory follows the values, so in the file of an empty row it is in their place."""


def _small_row(path: Path) -> np.ndarray | None:
    """The float64 row in a file, if saving it again gives the same bytes, checksum and all."""
    with suppress(OSError):  # The general reader names the fault.
        size = path.stat().st_size - len(_NO_ROW)
        if 0 < size <= _SMALL:
            content = path.read_bytes()
            row = np.frombuffer(content, np.float64, size // 8, _ROW_START).copy()
            return row if _npz(row) == content else None
    return None

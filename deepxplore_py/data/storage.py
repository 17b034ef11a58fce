"""One input in one file, without loss."""

from pathlib import Path

import numpy as np
from PIL import Image

from deepxplore_py.data.archives import open_npz
from deepxplore_py.data.images import open_image
from deepxplore_py.errors import DataError
from deepxplore_py.outputs import drafts

_SMALL = 4096
"""An array of up to this many bytes is not compressed: that would save a disk block at most."""


def save_input(path: Path, x: np.ndarray) -> None:
    """Write a stored input to a .png or an .npz file, as its space's `suffix` says.

    A file of that name is replaced in one step, so it is whole even if the process is killed.
    """
    try:
        _create(path, x)
    except FileExistsError:
        with drafts(path.parent, replace=True) as scratch:
            _create(scratch / path.name, x)


def load_input(path: Path) -> np.ndarray:
    """The array that `save_input` was given."""
    if path.suffix == ".npz":
        with open_npz(path) as archive:
            return archive.member(archive.inputs_name())[:]
    with open_image(path, formats=["PNG"]) as image:
        image.verify()  # Decoding alone skips the checksums.
    with open_image(path, formats=["PNG"]) as image:
        if image.mode not in ("L", "RGB"):
            raise DataError(f"{path} was changed after it was saved: its mode is {image.mode}.")
        return np.array(image).reshape(image.height, image.width, -1)


def _create(path: Path, x: np.ndarray) -> None:
    with path.open("xb") as file:
        if path.suffix == ".png":
            Image.fromarray(x[..., 0] if x.shape[2] == 1 else x).save(file, "PNG", compress_level=1)
        else:
            (np.savez_compressed if x.nbytes > _SMALL else np.savez)(file, x=x)

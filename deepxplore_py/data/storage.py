"""One input in one file, without loss."""

from pathlib import Path

import numpy as np
from PIL import Image

from deepxplore_py.data.archives import open_npz
from deepxplore_py.data.images import open_image
from deepxplore_py.errors import DataError


def save_input(stem: Path, x: np.ndarray) -> Path:
    """Write an (H, W, C) image as `stem`.png, or anything that PNG cannot hold as `stem`.npz."""
    if x.ndim == 3 and x.shape[2] in (1, 3) and x.dtype == np.uint8:
        path = Path(f"{stem}.png")
        Image.fromarray(x[..., 0] if x.shape[2] == 1 else x).save(path, "PNG", compress_level=1)
    else:
        path = Path(f"{stem}.npz")
        np.savez_compressed(path, x=x)
    return path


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

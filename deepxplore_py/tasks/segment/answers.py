"""A label map as a run records it: a PNG in a data URI. Class -1 is a pixel without a label."""

import base64
import io
from functools import lru_cache

import numpy as np
from PIL import Image

from deepxplore_py.data.images import MAX_SIDE

_PREFIX = "data:image/png;base64,"


def as_text(labels: np.ndarray) -> str:
    """No label is the highest value of the PNG's 8 or 16 bits, as in masks that people train on."""
    file = io.BytesIO()
    Image.fromarray(labels.astype(np.uint8 if labels.max() < 255 else np.uint16)).save(file, "PNG")
    return _PREFIX + base64.b64encode(file.getvalue()).decode()


@lru_cache(maxsize=32)
def as_labels(text: str) -> np.ndarray:
    """Raises `ValueError` for text that is no label map."""
    try:
        with Image.open(
            io.BytesIO(base64.b64decode(text[len(_PREFIX) :])), formats=["PNG"]
        ) as image:
            if image.mode not in ("L", "I;16") or max(image.size) > MAX_SIDE:
                raise ValueError("it is no label map")
            stored = np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("it is no PNG") from error
    return np.where(stored == np.iinfo(stored.dtype).max, -1, stored.astype(np.int16))

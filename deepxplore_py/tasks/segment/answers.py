"""A label map as a run records it: a PNG in a data URI. Class -1 is a pixel without a label."""

import base64
import io
from functools import lru_cache

import numpy as np
from PIL import Image

from deepxplore_py.data.images import MAX_SIDE
from deepxplore_py.data.masks import as_image

_PREFIX = "data:image/png;base64,"


def as_text(labels: np.ndarray) -> str:
    file = io.BytesIO()
    as_image(labels).save(file, "PNG")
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

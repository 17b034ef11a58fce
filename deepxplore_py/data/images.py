"""Decoding an image as a viewer shows it, and bringing it to a size."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from deepxplore_py.data.dataset import LEVELS
from deepxplore_py.errors import DataError, UsageError

MAX_PIXELS = 128_000_000
MAX_SIDE = 8192
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]

Size = tuple[int, int]
"""Height, width."""
SizeSource = str | int | Size

_GREY_MODES = ("1", "L", "LA", "La", "F", "I", "I;16", "I;16B", "I;16L")


def parse_size(size: SizeSource) -> Size:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?", text.strip().lower())
    height, width = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise UsageError(
            f"{size!r} is not a size. Write 224, or HEIGHTxWIDTH as in 100x200, "
            f"with sides of 1 to {MAX_SIDE}."
        )
    return height, width


@contextmanager
def open_image(path: Path, formats: list[str] = FORMATS) -> Iterator[Image.Image]:
    """Open an image, naming it in any error that reading it then meets."""
    too_large = f"{path} has over {MAX_PIXELS:,} pixels, which is the limit. Scale it down."
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=formats) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise DataError(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise DataError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is empty, damaged or of another type" if unknown else error
        raise DataError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from error


def describe(path: Path) -> tuple[Size, bool]:
    """An image's upright size, and whether it has colour."""
    with open_image(path) as image:
        if image.mode == "P":
            used = [index for _, index in image.getcolors() or ()]
            palette = np.reshape(image.getpalette() or (), (-1, 3))[used]
            colour = bool(np.ptp(palette, axis=1).any())
        else:
            colour = image.mode not in _GREY_MODES
        if image.format == "TIFF":
            image.load()  # This turns a TIFF upright, and drops the tag.
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.size if on_its_side else (image.height, image.width)), colour


def decode(path: Path, size: Size, *, colour: bool) -> np.ndarray:
    """uint8 (H, W, C) pixels: upright, on white where transparent, resized and cropped."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        shown = _eight_bit(image)
        if shown.has_transparency_data:
            white = Image.new("RGBA", shown.size, "white")
            shown = Image.alpha_composite(white, shown.convert("RGBA"))
        return np.asarray(_fit(shown.convert("RGB" if colour else "L"), size)).reshape(*size, -1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images where a viewer scales them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, peak = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= peak):
        raise ValueError(f"its pixels run from {values.min():g} to {values.max():g}, not 0..{peak}")
    return Image.fromarray((values * (LEVELS / peak)).round().astype(np.uint8))


def _fit(image: Image.Image, size: Size) -> Image.Image:
    if image.size == size[::-1]:
        return image
    return ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)


def resize(x: np.ndarray, size: Size) -> np.ndarray:
    """(N, H, W, C) images at another size."""
    resized = np.empty((len(x), *size, x.shape[3]), np.uint8)
    for row, channel in np.ndindex(len(x), x.shape[3]):
        resized[row, ..., channel] = _fit(Image.fromarray(x[row, ..., channel]), size)
    return resized


def resize_note(changed: int, size: Size) -> str:
    return (
        f"Resized {changed:,} image{'s' * (changed > 1)} to {size[0]}x{size[1]} (scaled to cover, "
        "then cropped at the centre). --size sets the size."
    )

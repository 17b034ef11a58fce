"""Decoding an image as a viewer shows it, and bringing it to a size."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from deepxplore_py.data.colours import as_shown
from deepxplore_py.errors import DataError, UsageError

MAX_PIXELS = 128_000_000
MAX_SIDE = 4096
MAX_DECODED_BYTES = 16 << 30
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]

Size = tuple[int, int]
"""Height, width."""
SizeSource = str | int | Size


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
    if not path.is_file():
        raise DataError(f"Cannot read the image {path}: there is no such file.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Of size and metadata, not of pixels.
            path.open("rb") as file,  # Given a path, Pillow scrambles a rotated grey TIFF.
            Image.open(file, formats=formats) as image,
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


def upright_size(path: Path) -> Size:
    with open_image(path) as image:
        # Pillow turns a TIFF by itself, and its PNG method would decode the pixels.
        turn = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        return image.size if turn in (5, 6, 7, 8) else (image.height, image.width)


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    """uint8 (H, W, C), with one channel where the picture is grey, however it was saved."""
    resized: bool
    changes: list[str]
    """What was done to its colours, each as a clause."""
    peak: int
    """Its greatest value, if it has 16 bits, and otherwise 0."""


def decode(path: Path, size: Size) -> Decoded:
    """An image upright, in sRGB, on white where it is transparent, and at this size."""
    with open_image(path) as image:
        image.draft(None, (2 * max(size),) * 2)  # A large JPEG need not be decoded in full.
        shown, changes, peak = as_shown(image, lambda: open_image(path))
        pixels = np.asarray(_fit(shown, size)).reshape(*size, -1)
    grey = all(np.array_equal(pixels[..., 0], pixels[..., c]) for c in range(1, pixels.shape[2]))
    return Decoded(pixels[..., :1] if grey else pixels, shown.size != size[::-1], changes, peak)


def _fit(image: Image.Image, size: Size) -> Image.Image:
    if image.size == size[::-1]:
        return image
    return ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)


def allocate(count: int, size: Size, channels: int) -> np.ndarray:
    """Room for images, unless they are past the limits."""
    needed = count * size[0] * size[1] * channels
    if max(size) <= MAX_SIDE and needed <= MAX_DECODED_BYTES:
        with suppress(MemoryError):
            return np.empty((count, *size, channels), np.uint8)
    raise DataError(
        f"{count:,} images of {size[0]}x{size[1]} are too large to hold ({needed / 2**30:.1f} GiB)."
        f" The limits are {MAX_SIDE} pixels a side, and {MAX_DECODED_BYTES >> 30} GiB or this "
        "machine's memory. Give the models' input size with --size, or take a sample."
    )


def resize(x: np.ndarray, size: Size) -> np.ndarray:
    """(N, H, W, C) images at another size."""
    resized = allocate(len(x), size, x.shape[3])
    for row, channel in np.ndindex(len(x), x.shape[3]):
        resized[row, ..., channel] = _fit(Image.fromarray(x[row, ..., channel]), size)
    return resized


def resize_note(changed: int, size: Size) -> str:
    return (
        f"Resized {changed:,} image{'s' * (changed > 1)} to {size[0]}x{size[1]} (scaled to cover, "
        "then cropped at the centre). --size sets the size."
    )

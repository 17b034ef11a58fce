"""An image's colours as a viewer shows them, where Pillow leaves that to its caller."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from deepxplore_py.spaces import LEVELS

Reopen = Callable[[], AbstractContextManager[Image.Image]]
_DEEPEST = 2**16 - 1


def as_shown(image: Any, reopen: Reopen) -> tuple[Image.Image, list[str], int]:
    """A file that is not yet decoded as an upright 8-bit grey or RGB image.

    Also gives what was changed, as clauses, and its greatest value if it has 16 bits.
    """
    packing = str(image.tile[0].args) if image.tile else ""  # Decoding forgets it.
    tags, profile = dict(getattr(image, "tag_v2", {})), image.info.get("icc_profile")
    ImageOps.exif_transpose(image, in_place=True)
    alpha, peak, changes = _alpha(image, packing, reopen), 0, list[str]()
    if image.mode.startswith(("I", "F")):
        shown, peak = _eight_bit(image, tags)
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
        shown = image if image.mode == mode else image.convert(mode)
        if ";16" in packing and image.format in ("PNG", "TIFF"):  # Pillow keeps the high bytes.
            peak = int(np.max(np.asarray(shown))) << 8 | LEVELS
    if profile:
        shown, changes = _in_srgb(shown, profile)
    shown = shown.convert("RGB") if shown.mode == "CMYK" else shown
    if alpha and alpha.getextrema()[0] != LEVELS:
        shown = Image.composite(shown, Image.new(shown.mode, shown.size, "white"), alpha)
        changes.append("Transparent pixels are white")
    return shown, changes, peak


def _alpha(image: Image.Image, packing: str, reopen: Reopen) -> Image.Image | None:
    """A PNG may name one transparent colour, at a depth that Pillow has not kept."""
    if not image.has_transparency_data:
        return None
    key = image.info.get("transparency")
    if key is None or packing not in ("L;2", "L;4", "I;16B", "RGB;16B"):
        return image.convert("RGBA").getchannel("A")
    values = np.atleast_3d(np.asarray(image)).astype(np.int32)
    if packing == "RGB;16B":
        again: Any
        with reopen() as again:  # In the other byte order, it keeps the low bytes.
            again.tile = [tile._replace(args="RGB;16L") for tile in again.tile]
            values = values << 8 | np.asarray(ImageOps.exif_transpose(again))
    elif packing.startswith("L") and key <= (top := 2 ** int(packing[2]) - 1):
        key *= LEVELS // top
    return Image.fromarray((values != key).any(2).astype(np.uint8) * LEVELS)


def _eight_bit(image: Image.Image, tags: dict[int, Any]) -> tuple[Image.Image, int]:
    """Pillow's own conversion clips deep images where a viewer scales them."""
    twelve = tags.get(ExifTags.Base.BitsPerSample) == (12,)
    values = np.asarray(image, np.float32)
    white = 1 if image.mode == "F" else 2**12 - 1 if twelve else _DEEPEST
    low, high = values.min(), values.max()
    if not (low >= 0 and high <= white):
        raise ValueError(f"its pixels run from {low:g} to {high:g}, not 0..{white}")
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # WhiteIsZero.
        values = white - values
    levels = (values * (LEVELS / white)).round().astype(np.uint8)
    return Image.fromarray(levels), int(high) if white == _DEEPEST else 0


def _in_srgb(image: Image.Image, profile: bytes) -> tuple[Image.Image, list[str]]:
    try:
        transform = _transform(profile, image.mode)
    except (ImageCms.PyCMSError, OSError, TypeError):
        return image, ["A colour profile is damaged or does not fit, and is ignored"]
    if transform is None:
        return image, []
    converted = transform.apply(image)
    shown = converted.getchannel("G") if image.mode == "L" else converted
    return shown, ["Colours were converted from the file's ICC profile to sRGB"]


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB but for rounding, so that its pixels stay exact."""
    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(source, srgb, mode, "RGB")
    if mode == "CMYK":
        return transform
    grid = np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * 17
    probe = Image.fromarray(grid).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None

"""Checking arrays, and bringing them into the input space."""

import numpy as np

from deepxplore_py.batching import batches
from deepxplore_py.errors import DataError
from deepxplore_py.spaces import LEVELS

_SLACK = 1e-3
"""Levels by which float arithmetic may miss the 8-bit grid and still count as on it."""
_DARKEST_PEAK = 32
"""Fractional pixels that peak between 1 and this were divided by something, not merely dark."""


def check_form(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise DataError(f"The inputs are of type {dtype}. Give an array of numbers.")
    if not 2 <= len(shape) <= 4:
        raise DataError(
            f"The inputs have shape {shape}. Give feature rows (N, F), or images as "
            "(N, H, W), (N, H, W, C) or (N, C, H, W), or signals as (N, T, C) or (N, C, T)."
        )
    if 0 in shape:
        raise DataError(f"There are no inputs: the array has shape {shape}.")


def check_finite(x: np.ndarray, index: np.ndarray) -> None:
    if x.dtype.kind != "f":
        return
    for rows in batches(len(x), x[0].size):
        finite = np.isfinite(x[rows])
        if not finite.all():
            place = tuple(np.argwhere(~finite)[0])
            value = "NaN" if np.isnan(x[rows][place]) else "an infinite value"
            raise DataError(
                f"Input {index[rows][place[0]]} has {value}. Fill it in or drop the input."
            )


def channels_last(x: np.ndarray, *, from_torch: bool) -> np.ndarray:
    """A view of images as (N, H, W, C). The channel axis is the one of size 1 or 3, or smaller."""
    if x.ndim == 3:
        return x[..., None]
    first, last = ((size not in (1, 3), size) for size in (x.shape[1], x.shape[3]))
    return x.transpose(0, 2, 3, 1) if first < last or (first == last and from_torch) else x


def as_pixels(x: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Finite images as uint8, with a note if that loses anything."""
    if x.dtype == np.uint8:
        return x, ()
    low, high = float(x.min()), float(x.max())
    in_units = x.dtype.kind in "bf" and high * LEVELS < LEVELS + 0.5
    scale = LEVELS if in_units else 1
    if low * scale <= -0.5 or high * scale >= LEVELS + 0.5:
        raise _out_of_range(low, high)
    pixels, error = np.empty(x.shape, np.uint8), 0.0
    for rows in batches(len(x), x[0].size):
        levels = x[rows].astype(np.float32) * scale
        pixels[rows] = levels.round()
        error = max(error, float(np.abs(levels - pixels[rows]).max()))
    if error <= _SLACK:
        return pixels, ()
    if not in_units and high < _DARKEST_PEAK:
        raise _out_of_range(low, high)
    return pixels, (
        f"Pixels in 0..{LEVELS // scale} were rounded to 8 bits, by up to {error:.2f} of a level.",
    )


def _out_of_range(low: float, high: float) -> DataError:
    return DataError(
        f"The pixels run from {low:.4g} to {high:.4g}, which is neither 0..1 nor 0..255. Give "
        "the images before normalisation, and give each model its own: net.pt2,mean=0.5,std=0.5. "
        "If they are no images but real values over time, add --space signal."
    )

"""Which space an array is in, by the user's word or by its shape and values."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepxplore_py.batching import batches
from deepxplore_py.data import arrays
from deepxplore_py.data.text import listing
from deepxplore_py.errors import DataError, UsageError
from deepxplore_py.spaces import LEVELS, Images, Signals, Space, Table

_NARROW = 8
"""A side that is shorter than this is not that of a picture."""
_SAMPLE = 2**18


@dataclass(frozen=True, kw_only=True)
class Given:
    """An array, with what its source says of it."""

    x: np.ndarray
    index: np.ndarray
    """Each input's position in the source."""
    table: Table | None
    """Its columns, if the source names them."""
    from_torch: bool
    time_axis: int | None = None


Placed = tuple[np.ndarray, Space, tuple[str, ...]]
"""The inputs in their stored form, their space, and notes."""


def parse_space(text: str) -> tuple[str, int | None]:
    """The kind, and for signals the axis of time in one input, if that is named."""
    match = re.fullmatch(r"(image|table|signal)s?(?::time=([1-3]))?", text.strip().lower())
    if not match or (match[2] and match[1] != Signals.kind):
        raise UsageError(f"--space is {text!r}. Give image, table, signal or signal:time=AXIS.")
    return match[1], int(match[2]) - 1 if match[2] else None


def place(given: Given, kind: str | None) -> Placed:
    if given.x.ndim == 2 and kind in (None, Table.kind):
        return _table(given)
    if given.table and given.table.text:
        raise DataError(f"The inputs have columns of text, so they are no {kind}s.")
    arrays.check_finite(given.x, given.index)
    return _READERS[kind or _evident(given.x)](given)


def _evident(x: np.ndarray) -> str:
    sides = sorted(n for n in x.shape[1:] if n > 1)
    if len(sides) > 2 or not sides:
        return Images.kind
    sample = x[: max(_SAMPLE // x[0].size, 1)]
    in_range = x.min() >= 0 and x.max() <= LEVELS
    if x.ndim == 3 and x.shape[2] in (1, 3) and x.shape[1] >= _NARROW:
        if in_range and _on_pixel_grid(sample) and (x.dtype == np.uint8 or x.shape[2] == 3):
            raise DataError(
                f"The inputs have shape {x.shape}, which looks like one image and not a batch. "
                "Add a first axis (x[None]), or for values over time add --space signal."
            )
        return Signals.kind
    if x.dtype == np.uint8:
        return Images.kind
    if len(sides) == 1 or (sides[0] < _NARROW and sides[1] >= 4 * sides[0]):
        return Signals.kind
    # Normalised pixels still have no more values than a byte, and pictures are often square.
    each = sample[:8] if x[0].size > 2 * LEVELS else [sample]
    few = all(len(np.unique(part)) <= LEVELS + 1 < part.size for part in each)
    return Images.kind if in_range or few or sides[0] == sides[1] else Signals.kind


def _on_pixel_grid(x: np.ndarray) -> bool:
    levels = x * float(LEVELS if x.max() <= 1 else 1)
    return bool(np.abs(levels - levels.round()).max() < 1e-3)


def _images(given: Given) -> Placed:
    if given.x.ndim == 2:
        raise DataError("The inputs are rows. Reshape flattened images to (N, height, width).")
    x, notes = arrays.as_pixels(arrays.channels_last(given.x, from_torch=given.from_torch))
    if notes and 1 in x.shape[1:] and x.shape[1] != x.shape[2]:
        notes = (*notes, "If the inputs are no images but values over time, add --space signal.")
    return x, Images.of(x), notes


def _table(given: Given) -> Placed:
    if given.x.ndim != 2:
        raise DataError(f"The inputs have shape {given.x.shape}. Give a table as (N, features).")
    x, width = given.x, given.x.shape[1]
    table = given.table or Table(shape=(width,), names=tuple(f"x{n}" for n in range(width)))
    gaps = np.zeros(width, int)
    for rows in batches(len(x), width) if x.dtype.kind == "f" else ():
        gaps += np.isnan(x[rows]).sum(0)
        for row, column in np.argwhere(np.isinf(x[rows]))[:1]:
            raise DataError(
                f"Input {given.index[rows][row]} has an infinite value in column "
                f"{table.names[column]}. Correct it or drop the input."
            )
    if not gaps.any():
        return x, table, ()
    counts = listing([f"{gaps[c]:,} in {table.names[c]}" for c in np.flatnonzero(gaps)])
    return x, table, (f"Some values are missing, and stay so: {counts}.",)


def _signals(given: Given) -> Placed:
    shape, time = given.x.shape[1:], given.time_axis
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if not 1 <= len(long) <= 2 or time not in (None, *long):
        raise DataError(
            f"The inputs have shape {given.x.shape}. Signals are (N, T, C), (N, C, T) or (N, T)."
        )
    space = Signals.of(shape, time_axis=time)
    other = "" if time is not None or len(long) == 1 else " --space signal:time=AXIS turns that."
    return given.x, space, (f"The inputs are read as {space}.{other}",)


_READERS: dict[str, Callable[[Given], Placed]] = {
    Images.kind: _images,
    Table.kind: _table,
    Signals.kind: _signals,
}

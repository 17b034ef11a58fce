"""The one input space that all models share, and a set of inputs in it.

A *raw* batch is what is searched and saved: uint8 (N, C, H, W) pixels, or float64 (N, F) features.
A batch in *units* is what distances are measured in: pixels as floats in 0..1, features unchanged.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

LEVELS = 255


def units(x: Tensor) -> Tensor:
    """A raw batch in units. A batch that is already in units is returned as it is."""
    return x.float().div_(LEVELS) if x.dtype == torch.uint8 else x


def to_batch(x: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """Stored inputs, (N, H, W, C) or (N, F), as a raw batch that shares no memory with them."""
    if x.ndim == 4:
        return torch.from_numpy(x.transpose(0, 3, 1, 2).copy()).to(device)
    return torch.from_numpy(x.astype(np.float64)).to(device)


def to_stored(x: Tensor) -> np.ndarray:
    """The inverse of `to_batch`."""
    return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).cpu().numpy()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """Inputs as they were loaded, with whatever else their source says about them."""

    x: np.ndarray
    """uint8 (N, H, W, C) images, or (N, F) feature rows in the numeric type they came in."""
    index: np.ndarray
    """Each input's position in the source, which differs from its row in a sample."""
    y: np.ndarray | None = None
    """True labels, or true values for regression."""
    class_names: tuple[str, ...] = ()
    labels_guessed: bool = False
    """Whether `y` only numbers `class_names` in sorted order. See `reconcile_labels`."""
    features: tuple[str, ...] = ()
    """Column names of a table; empty for images."""
    files: tuple[str, ...] = ()
    """Each image's path within its folder; empty for other sources."""
    source: str | None = None
    notes: tuple[str, ...] = ()
    """What loading did that the user should know, such as resizing."""

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} inputs, {'x'.join(map(str, self.shape))}>"

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_image(self) -> bool:
        return self.x.ndim == 4

    @property
    def shape(self) -> tuple[int, ...]:
        """One input of a batch: (C, H, W) or (F,)."""
        return (self.x.shape[3], *self.x.shape[1:3]) if self.is_image else self.x.shape[1:]

    def batch(self, rows: slice | np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return to_batch(self.x[rows], device)

    def spread(self, count: int) -> "Dataset":
        """That many inputs, evenly spaced from the first to the last."""
        return self.take(np.linspace(0, len(self) - 1, count, dtype=int))

    def take(self, rows: slice | np.ndarray) -> "Dataset":
        files = tuple(self.files[i] for i in np.arange(len(self))[rows]) if self.files else ()
        y = None if self.y is None else self.y[rows]
        return replace(self, x=self.x[rows], index=self.index[rows], y=y, files=files)

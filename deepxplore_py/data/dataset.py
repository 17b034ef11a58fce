"""A set of inputs in one space."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import DataError
from deepxplore_py.spaces import Preprocess, Space


class _Derived(tuple[str, ...]):
    """Names that came from the space, and so must not rename the columns of another."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """Inputs as they were loaded, with whatever else their source says about them."""

    x: np.ndarray
    """In the space's stored form: uint8 (N, H, W, C) images, (N, F) rows, or signals."""
    space: Space
    index: np.ndarray
    """Each input's position in the source, which differs from its row in a sample."""
    y: np.ndarray | None = None
    """The truth: class numbers, rows of 0 and 1 for several labels, or values."""
    class_names: tuple[str, ...] = ()
    labels_guessed: bool = False
    """Whether `y` only numbers `class_names` in sorted order. See `reconcile_labels`."""
    files: tuple[str, ...] = ()
    """Each image's path within its folder; empty for other sources."""
    features: tuple[str, ...] = ()
    """The column names of a table. `dataclasses.replace(data, features=names)` renames them."""
    source: str | None = None
    framing: Preprocess | None = None
    """How images were brought to their size, unless that was left to loading."""
    has_test_split: bool = False
    """Whether these are the training inputs of a source that has test inputs too."""
    notes: tuple[str, ...] = ()
    """What loading did that the user should know, such as resizing."""

    def __post_init__(self) -> None:
        if self.features and not isinstance(self.features, _Derived):
            if len(self.features) != len(self.space.features):
                raise DataError(f"{len(self.features):,} feature names do not fit {self.space}.")
            renamed = replace(self.space, names=tuple(self.features))  # type: ignore[call-arg]
            object.__setattr__(self, "space", renamed)
        object.__setattr__(self, "features", _Derived(self.space.features))

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} inputs, {'x'.join(map(str, self.shape))}>"

    def __len__(self) -> int:
        return len(self.x)

    @property
    def shape(self) -> tuple[int, ...]:
        """One input of a batch: (C, H, W), (F,) or (C, T)."""
        return self.space.shape

    def batch(self, rows: slice | np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return self.space.batch(self.x[rows], device)

    def spread(self, count: int) -> "Dataset":
        """That many inputs, evenly spaced from the first to the last."""
        return self.take(np.linspace(0, len(self) - 1, count, dtype=int))

    def take(self, rows: slice | np.ndarray) -> "Dataset":
        files = tuple(self.files[i] for i in np.arange(len(self))[rows]) if self.files else ()
        y = None if self.y is None else self.y[rows]
        return replace(self, x=self.x[rows], index=self.index[rows], y=y, files=files)

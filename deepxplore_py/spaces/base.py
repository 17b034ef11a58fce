"""What the rest of the package knows of a kind of input.

An input has three forms. *Stored* is a NumPy array, as it is loaded and saved. *Raw* is the tensor
that is searched, with its channels first: uint8 pixels, or float64 values. *Units* are what
distances are measured in: pixels as floats in 0..1, and other values unchanged.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.spaces.preprocess import Preprocess, Window

LEVELS = 255
PLAIN: dict[str, Any] = {"range": 1.0, "mean": (0.0,), "std": (1.0,)}
"""The preprocessing that scales nothing."""

Alternative = tuple[dict[str, Any], dict[str, Any]]
"""Another way to prepare a model's inputs: the options to tell the user, and all that changes."""


def units(x: Tensor) -> Tensor:
    """A raw batch in units. A batch that is already in units is returned as it is."""
    return x.float().div_(LEVELS) if x.dtype == torch.uint8 else x


@dataclass(frozen=True, kw_only=True)
class Space(ABC):
    """The inputs that all models of a run share. Its fields are what a run folder records."""

    shape: tuple[int, ...]
    """One input of a raw batch."""

    kind: ClassVar[str]
    plural: ClassVar[str]
    """What its inputs are called, such as "images"."""
    unit: ClassVar[str]
    """What distances are measured in, in words."""
    default_constraints: ClassVar[tuple[str, ...]]
    model_options: ClassVar[frozenset[str]] = frozenset()
    """The options of a MODEL that apply to some spaces alone, and to this one."""
    bounds: ClassVar[tuple[float, float] | None] = None
    """The least and the greatest that any value can be, in units."""
    step: ClassVar[float | None] = None
    """The spacing of values in units, if they lie on a grid that float32 inputs stand for."""
    dtype: ClassVar[type[np.generic]] = np.float64
    """The type of a saved input."""
    paper: ClassVar[tuple[float, float]] = (2.0, 0.1)
    """The λ1 and the step of the DeepXplore paper's algorithm."""

    @abstractmethod
    def __str__(self) -> str:
        """Such as "rows of 135 features"."""

    @property
    def size(self) -> int:
        """The values in one input."""
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def suffix(self) -> str:
        """The kind of file that holds one input without loss."""
        return ".npz"

    @property
    def features(self) -> tuple[str, ...]:
        """The names of an input's values, if they have any."""
        return ()

    def batch(self, x: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        """Stored inputs as a raw batch that shares no memory with them."""
        return torch.from_numpy(x.astype(np.float64)).to(device)

    def stored(self, x: Tensor) -> np.ndarray:
        """The inverse of `batch`."""
        return x.cpu().numpy()

    def clip(self, x: Tensor) -> Tensor:
        """A batch in units, held within `bounds`."""
        return x if self.bounds is None else x.clamp(*self.bounds)

    def sizes(self, seeds: Tensor, x: Tensor) -> dict[str, Tensor]:
        """How far each raw input is from its seed: `linf` and `l2` in units, and `l0`."""
        change = (x.double() - seeds).flatten(1)
        return {"linf": change.abs().amax(1), "l2": change.norm(dim=1), "l0": (change != 0).sum(1)}

    def unlike(self, x: Tensor) -> Tensor:
        """Valid inputs that are unlike a batch in units, if any can be made up."""
        return x[:0]

    def arrangements(self, wanted: Preprocess, *, free_layout: bool) -> list[Preprocess]:
        """The ways to hand the same values to a network, the likeliest first."""
        return [wanted]

    def remedies(self, declared: tuple[int | None, ...]) -> list[dict[str, Any]]:
        """Options under which a network that refuses these inputs may take them."""
        return []

    def alternatives(self, now: Preprocess, x: Tensor) -> Iterator[Alternative]:
        """The usual ways to scale inputs like this raw batch, for a model that does poorly."""
        yield {}, PLAIN
        columns = x.transpose(0, 1).flatten(1)
        mean, std = columns.mean(1), columns.std(1)
        scaler = {"mean": tuple(mean.tolist()), "std": tuple(std.where(std > 0, 1).tolist())}
        yield {"scaler": "FILE.npz (its training mean and std)"}, PLAIN | scaler

    def view(self, preprocess: Preprocess) -> str:
        """How much of an input a network sees."""
        return "all"

    def window(self, preprocess: Preprocess) -> Window | None:
        """Where a network's input lies in one of these, if they have places."""
        return None

    def picture(self, x: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray | None:
        """A stored input as (H, W, C) uint8 pixels, if it can be drawn. It may show its seed."""
        return None

    def change_map(self, seed: np.ndarray, x: np.ndarray) -> np.ndarray:
        """What was added to a stored seed, laid out as its `picture` is: (H, W, C)."""
        return np.atleast_3d(x.astype(np.float32) - seed)

"""What a framework must supply. Preprocessing, batching and checks are done once, in `adapter`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from deepxplore_py.models.base import Activations, Layer
from deepxplore_py.models.preprocess import Preprocess

Loss = Callable[[Tensor, Activations | None], Tensor]
"""An objective that is bound to its rows."""


class Tracer(ABC):
    """The inside of a network. Its methods take one preprocessed batch that fits in memory."""

    framework: Literal["torch", "keras", "tensorflow"]
    network: Any
    layers: tuple[Layer, ...] = ()
    has_head: bool = False
    """Whether it ends in a softmax, log_softmax or sigmoid, which `gradient` sees through."""
    floats: int = 0
    """The values in all layers for one input."""
    is_judge: bool = True
    """False for a conversion, whose outputs must not stand in for the runtime's."""

    @abstractmethod
    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        """The outputs, and the neurons of all layers."""

    @abstractmethod
    def gradient(self, x: Tensor, loss: Loss, layer: int | None) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of the summed loss."""


class Runtime(ABC):
    """What judges a model."""

    name: str
    preprocess = Preprocess(layout="nhwc")
    """The conventions of its framework, or those that come with the model."""
    shape: tuple[int | None, ...] | None = None
    """One input's shape, where the model declares it."""
    step: float = 0.0
    """The spacing of quantised outputs."""
    class_names: tuple[str, ...] = ()
    external_weights = False
    """Whether the hash of its file would miss weights that lie in other files."""

    def expect(self, dtype: DTypeLike) -> None:
        """Suit the preprocessing to a declared input type: bytes are pixels, doubles stay exact."""
        if dtype == np.uint8 and len(self.shape or ()) > 1:
            self.preprocess = replace(self.preprocess, range=255.0)
        elif dtype == np.float64:
            self.preprocess = replace(self.preprocess, dtype=torch.float64)

    def fit(self, x: Tensor) -> None:
        """Get ready for batches like `x`, or raise if the model cannot take them."""
        self.run(x)

    @abstractmethod
    def run(self, x: Tensor) -> Tensor:
        """The (N, outputs) answers to a preprocessed batch."""

    def tracer(self, x: Tensor, classifier: bool) -> Tracer | None:
        """Gradients and neurons. None, or an exception with the reason, if it has none."""
        return None

    def digest(self) -> str | None:
        """A hash of the weights, for a model that is not all in one file."""
        return None


def first_output(result: Any) -> Any:
    """The scores among what a model returns: `logits` if it has them, or else the first part."""
    while isinstance(result, Mapping | tuple | list):
        if isinstance(result, Mapping):
            result = result["logits"] if "logits" in result else next(iter(result.values()))
        else:
            result = getattr(result, "logits", result[0])
    return getattr(result, "logits", result)


def as_rows(outputs: Tensor, count: int) -> Tensor:
    """Outputs as float32 (count, k), whichever axes of length one they have or lack."""
    if outputs.ndim != 2 or outputs.shape[0] != count:
        axes = outputs.shape[1:] if outputs.shape[:1] == (count,) else outputs.shape
        if (count > 1 and outputs.shape[:1] != (count,)) or sum(n > 1 for n in axes) > 1:
            raise ValueError(
                f"it returns shape {tuple(outputs.shape)} for {count} input(s), "
                "not one row of scores for each"
            )
        outputs = outputs.reshape(count, -1)
    return outputs.float()


def agree(a: Tensor, b: Tensor, tolerance: float = 1e-4) -> bool:
    """Whether two results differ by no more than rounding, relative to their scale."""
    return a.shape == b.shape and bool((a - b).abs().max() <= tolerance * b.abs().max() + 1e-9)


def reason(error: BaseException) -> str:
    """A framework's error, cut down to a line."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"


def stored(x: Tensor, dtype: DTypeLike) -> np.ndarray:
    """A batch as a contiguous array, rounded and clipped if the type is an integer."""
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(np.dtype(dtype).name)
        x = x.round().clamp(limits.min, limits.max)
    return np.ascontiguousarray(x.cpu().numpy(), dtype)


def in_fixed_batches(
    run: Callable[[Tensor], Sequence[Tensor]], x: Tensor, size: int
) -> list[Tensor]:
    """The results of a network that takes exactly `size` inputs at a time."""
    parts = [run(batch) for batch in padded(x, size).split(size)]
    return [torch.cat(column)[: len(x)] for column in zip(*parts, strict=True)]


def round_size(count: int) -> int:
    """The next of a few batch sizes, eight in each doubling.

    oneDNN compiles and keeps a kernel for each shape, and a search would meet them all.
    """
    step = 1 << max(count.bit_length() - 4, 0)
    return count + -count % step


def padded(x: Tensor, size: int) -> Tensor:
    """The batch, with its last input repeated up to a multiple of `size`."""
    missing = -len(x) % size
    return torch.cat([x, x[-1:].expand(missing, *x.shape[1:])]) if missing else x

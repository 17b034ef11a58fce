"""What a framework must supply. Preprocessing, batching and checks are done once, in `adapter`."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from deepxplore_py.models.base import Activations, Layer
from deepxplore_py.models.columns import require_numbers
from deepxplore_py.spaces import Preprocess, Space
from deepxplore_py.tasks.reading import Ending

FAILURES = (Exception, SystemExit)
"""What a model may do in place of answering."""

ALL = "*"
"""The head that stands for all outputs, each flattened, side by side."""
MOST_LISTED = 300
"""A list of boxes is cut or padded to this length, so that every input has as many outputs."""

Loss = Callable[[Tensor, Activations | None], Tensor]
"""An objective that is bound to its rows."""


class Tracer(ABC):
    """The inside of a network. Its methods take one preprocessed batch that fits in memory."""

    framework: Literal["torch", "keras", "tensorflow"]
    network: Any
    layers: tuple[Layer, ...] = ()
    ending: Ending | None = None
    """The final softmax, log_softmax or sigmoid, which `gradient` sees through."""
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
    batch: int | None = None
    """The one batch size that it takes, if it takes only one."""
    head: str | None = None
    """Which of its `outputs` is tested. Loading sets it before `fit`; None is the first."""
    task: str | None = None
    """The task that the model's own metadata names."""
    rounding: float = 1e-3
    """How far its outputs may move with the batch size, as a share of the largest."""
    inside: str | None = None
    """The module whose `intermediates(runtime)` reads its intermediate tensors."""
    step: float = 0.0
    """The spacing of quantised outputs."""
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the user should know of it, each to follow its name and "'s"."""
    external_weights = False
    """Whether the hash of its file would miss weights that lie in other files."""

    def expect(self, dtype: DTypeLike) -> None:
        """Suit the preprocessing to a declared input type: bytes are pixels, doubles stay exact."""
        if dtype == np.uint8 and len(self.shape or ()) > 1:
            self.preprocess = replace(self.preprocess, range=255.0)
        elif dtype == np.float64:
            self.preprocess = replace(self.preprocess, dtype=torch.float64)

    def bind(self, space: Space) -> None:
        """Learn what its inputs are, such as the names and categories of a table's columns."""
        require_numbers(space)

    @abstractmethod
    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """All that it returns, by name and in its own order, for `batch` inputs or else one.

        This comes before `fit`. It raises if the model cannot take such inputs.
        """

    def fit(self, x: Tensor) -> None:
        """Get ready for batches like `x`, or raise if the model cannot take them."""
        self.run(x)

    @abstractmethod
    def run(self, x: Tensor) -> Tensor:
        """The (N, values) answers of the head to a preprocessed batch, as the model is written."""

    def run_quickly(self, x: Tensor) -> Tensor:
        """`run`, but its kernels may be regrouped."""
        return self.run(x)

    def intermediates(self) -> Any:
        """What reads its intermediate tensors; None if nothing can."""
        return self.inside and importlib.import_module(self.inside).intermediates(self)

    def tracer(self, x: Tensor) -> Tracer | None:
        """Gradients and neurons. None, or an exception with the reason, if it has none."""
        return None

    def digest(self) -> str | None:
        """A hash of the weights, for a model that is not all in one file."""
        return None


def named(result: Any, name: str = "") -> dict[str, Any]:
    """The arrays in what a model returns, by key, field or position: "logits", "0" or "aux.1"."""
    if hasattr(result, "shape"):
        return {name or "0": result}
    if is_box_lists(result):
        keys = ("boxes", "scores", "labels")
        result = {key: torch.stack([as_list(each[key], 0) for each in result]) for key in keys}
    if isinstance(result, tuple | list):
        result = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    parts = result if isinstance(result, Mapping) else getattr(result, "__dict__", {})
    return {
        path: array
        for key, part in parts.items()
        if hasattr(part, "shape") or isinstance(part, Mapping | tuple | list)
        for path, array in named(part, f"{name}.{key}" if name else str(key)).items()
    }


def is_box_lists(result: Any) -> bool:
    """Whether it is as torchvision's detectors answer: a dictionary for each input."""
    first = result[0] if isinstance(result, list | tuple) and result else None
    return isinstance(first, Mapping) and {"boxes", "scores", "labels"} <= first.keys()


def as_list(values: Any, axis: int) -> Tensor:
    """With `MOST_LISTED` entries along an axis. Those that are added are zeros."""
    kept = torch.as_tensor(values).movedim(axis, 0)[:MOST_LISTED]
    rest = kept.new_zeros(MOST_LISTED - len(kept), *kept.shape[1:])
    return torch.cat([kept, rest]).movedim(0, axis)


def _in_a_row(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.reshape(len(part), -1).float() for part in parts], 1)


def pick(result: Any, head: str | None, join: Callable[[list[Any]], Any] = _in_a_row) -> Any:
    """One head of what a model returns. `join` puts its framework's tensors side by side."""
    if hasattr(result, "shape"):
        return result
    parts = named(result)
    if head != ALL:
        return next(iter(parts.values())) if head is None else parts[head]
    batch = max(parts.values(), key=lambda part: len(part.shape)).shape[0]
    return join([part for part in parts.values() if len(part.shape) and part.shape[0] == batch])


def first_row(outputs: Tensor, count: int) -> Tensor:
    """The first input's part of one output. A lone input's may have lost its batch axis."""
    if outputs.shape[:1] == (count,):
        return outputs[0]
    return outputs.flatten() if count == 1 and outputs.squeeze().ndim <= 1 else outputs.new_empty(0)


def as_rows(outputs: Tensor, count: int) -> Tensor:
    """Outputs as float32 (count, values)."""
    if outputs.ndim != 2 or outputs.shape[0] != count:
        if not first_row(outputs, count).numel():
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

"""What a framework must supply. Preprocessing, batching and checks are done once, in `adapter`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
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
    head: str | None = None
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
    step: float = 0.0
    """The spacing of quantised outputs."""
    class_names: tuple[str, ...] = ()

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
        """A hash of the weights, for a model that does not come from one file."""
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


def is_head(name: str, logits: Tensor, outputs: Tensor) -> bool:
    """Whether the outputs are the probabilities that a call makes of `logits`, or their log."""
    if logits.numel() != outputs.numel() or (name == "sigmoid") != (outputs.shape[1] == 1):
        return False
    logits = logits.reshape(outputs.shape).float()
    if name == "sigmoid":
        return agree(logits.sigmoid(), outputs, 1e-2)
    return name in ("softmax", "log_softmax") and any(
        agree(logits.softmax(1), probabilities, 1e-2) for probabilities in (outputs, outputs.exp())
    )


def named_layers(sites: Iterable[tuple[str, int]]) -> tuple[Layer, ...]:
    """Layers from (name, size) pairs. A name that recurs is numbered from its second use."""
    seen: Counter[str] = Counter()
    layers = []
    for name, size in sites:
        seen[name] += 1
        layers.append(Layer(name if seen[name] == 1 else f"{name}#{seen[name]}", size))
    return tuple(layers)


def side_by_side(pooled: Sequence[Sequence[Tensor]]) -> Activations:
    """Activations from each layer's (N, size) means, (N, 1) low and (N, 1) high."""
    if len(pooled) == 1:
        return Activations(*torch.broadcast_tensors(*pooled[0]))
    means, lows, highs = zip(*pooled, strict=True)
    bounds = (
        torch.cat([bound.expand_as(mean) for bound, mean in zip(side, means, strict=True)], 1)
        for side in (lows, highs)
    )
    return Activations(torch.cat(means, 1), *bounds)


def in_fixed_batches(
    run: Callable[[Tensor], Sequence[Tensor]], x: Tensor, size: int
) -> list[Tensor]:
    """The results of a network that takes exactly `size` inputs at a time."""
    parts = [run(batch) for batch in padded(x, size).split(size)]
    return [torch.cat(column)[: len(x)] for column in zip(*parts, strict=True)]


def padded(x: Tensor, size: int) -> Tensor:
    """The batch, with its last input repeated up to a multiple of `size`."""
    missing = -len(x) % size
    return torch.cat([x, x[-1:].expand(missing, *x.shape[1:])]) if missing else x

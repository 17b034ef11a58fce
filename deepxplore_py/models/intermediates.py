"""A network as a list of operations, each of which its own runtime can run alone.

So any tensor can be read, and any can be replaced, in the same way for every framework.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

Kernel = Callable[..., Sequence[Tensor]]
"""From the operands that vary with the input, to the results. All are on the CPU."""


@dataclass(frozen=True)
class Integers:
    """How a tensor of integers stands for numbers: each is `(integer - zero) * scale`."""

    bits: int
    scale: float | None = None
    """None if there is no one scale, such as for weights with one for each channel."""
    zero: int = 0
    packed: bool = False
    """Whether each byte holds two of them."""


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One call of a kernel. Its tensors have the shapes of one call of the network."""

    name: str
    """Its layer, as the model's own code or file names it."""
    kind: str
    """Its type, in the framework's own word."""
    inputs: tuple[Hashable, ...]
    outputs: tuple[Hashable, ...]
    bind: Callable[[Mapping[int, Tensor]], Kernel]
    """The kernel, given its constant operands by their position among `inputs`."""
    rounds_input: bool = False
    """Whether it rounds its input to 8 bits within, as dynamic quantisation does."""
    hides_weights: bool = False
    """Whether it holds quantised weights that are not among its operands."""


@dataclass(kw_only=True)
class Intermediates:
    """The operations in an order in which they can run. Tensors go by any keys."""

    input: Hashable
    """A preprocessed batch."""
    outputs: list[Hashable] = field(default_factory=list)
    batch: int = 1
    """How many inputs one call takes."""
    operations: list[Operation] = field(default_factory=list)
    constants: dict[Hashable, Tensor] = field(default_factory=dict)
    integers: dict[Hashable, Integers] = field(default_factory=dict)
    """The tensors that are quantised."""

    def convert_input(self, key: Hashable, dtype: np.dtype, integers: Integers | None) -> None:
        """Begin by storing the input in `key`, in the type that the network declares."""
        scale, zero = (integers.scale or 1.0, integers.zero) if integers else (1.0, 0)
        wanted = to_torch(np.zeros(1, dtype)).dtype

        def convert(x: Tensor) -> list[Tensor]:
            return [x.to(wanted) if wanted.is_floating_point else quantised(x, scale, zero, wanted)]

        if not wanted.is_floating_point:
            self.integers[key] = Integers(wanted.itemsize * 8, scale, zero)
        self.operations.append(
            Operation(
                name="input",
                kind="cast",
                inputs=(self.input,),
                outputs=(key,),
                bind=lambda _: convert,
            )
        )


Reader = Callable[[Tensor], Intermediates]
"""What `Runtime.intermediates` returns. It takes a preprocessed batch as an example."""


def quantised(x: Tensor, scale: float, zero: int, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    x = x.double() if dtype.itemsize > 2 else x
    return (x / scale + zero).round().clamp(limits.min, limits.max).to(dtype)


def operands(constants: Mapping[int, Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """All of an operation's operands in order."""
    rest = iter(others)
    count = len(constants) + len(others)
    return [constants[i] if i in constants else next(rest) for i in range(count)]


def to_torch(array: np.ndarray) -> Tensor:
    """An array as a tensor. Types that torch lacks, such as int4, are widened."""
    array = np.asarray(array)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    if array.dtype.name in ("int4", "uint4"):
        array = array.astype(array.dtype.name.replace("4", "8"))
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def single(values: Tensor | np.ndarray) -> float | None:
    """The value of a scale or zero point that is the same for a whole tensor."""
    return float(values.reshape(-1)[0]) if math.prod(values.shape) == 1 else None

"""The same convolutions and max-pools, arranged so that a CPU runs them faster on few channels.

Its kernels fill a vector register with one pixel's channels. The first layers of a small network
have too few for that, and so has the gradient of any image. All arithmetic stays in float32.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[int, int]
LANES = 16
"""The floats in a vector register. It is fixed, so that no result depends on a timing."""
FEW = LANES // 2


def _pair(value: Any) -> tuple[Any, ...]:
    return (*value, *value)[:2] if isinstance(value, tuple | list) else (value, value)


def _suits(x: Tensor) -> bool:
    return x.ndim == 4 and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    outputs, inputs, height, width = weight.shape
    if padding == "same" and height % 2 == width % 2 == 1:
        padding = height // 2, width // 2
    top, left = _pair(0 if padding == "valid" else padding)
    plain = _pair(stride) == _pair(dilation) == (1, 1) and groups == 1 and padding != "same"
    constant = not weight.requires_grad and (bias is None or not bias.requires_grad)
    thin = outputs <= FEW or (inputs <= FEW and input.requires_grad)
    if plain and constant and thin and _suits(input) and top < height and left < width:
        return _Convolution.apply(input, weight, bias, (top, left))
    return None


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair) -> Tensor:
        ctx.weight, ctx.padding = weight, padding
        return _in_blocks(x, weight, bias, padding, mirrored=False)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (height, width), (top, left) = ctx.weight.shape[2:], ctx.padding
        padding = height - 1 - top, width - 1 - left
        return _in_blocks(slope, ctx.weight, None, padding, mirrored=True), None, None, None


def _in_blocks(
    x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair, *, mirrored: bool
) -> Tensor:
    """Convolve with a larger kernel and a stride, whose channels are a block of output pixels."""
    axes = zip(x.shape[2:], padding, weight.shape[2:], strict=True)
    rows, columns = (length + 2 * edge - taps + 1 for length, edge, taps in axes)
    (down, across), index = _plan(weight.shape, rows, columns, mirrored)
    kernel = functional.pad(weight.flatten(), (1, 0)).take(index).permute(0, 3, 1, 2)
    bias = None if bias is None else bias.repeat(down * across)
    blocks = functional.conv2d(x, kernel, bias, (down, across), padding)
    if down == across == 1:
        return blocks
    pixels = blocks.permute(0, 2, 3, 1).unflatten(3, (down, -1)).transpose(2, 3)
    # A new tensor, because autograd forbids an in-place activation on a view that is made here.
    shape = len(x), len(kernel) // (down * across), rows, columns
    result = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    result.permute(0, 2, 3, 1).view(pixels.shape).copy_(pixels)
    return result


@lru_cache(maxsize=256)
def _plan(shape: torch.Size, rows: int, columns: int, mirrored: bool) -> tuple[Pair, Tensor]:
    """The quickest block, and the number of the weight at each place of its kernel, or 0."""
    index = torch.arange(1, shape.numel() + 1).view(shape)
    index = index.transpose(0, 1).flip(2, 3) if mirrored else index
    outputs, inputs, height, width = index.shape

    def cost(block: tuple[int, ...]) -> float:
        # The constants stand for loading each input, and for starting on each block.
        pixels, taps = block[0] * block[1], (height + block[0] - 1) * (width + block[1] - 1)
        return (-(-pixels * outputs // LANES) + 0.5) * (inputs * taps + 40) / pixels

    # Never one block across: torch 2.13 gets a strided convolution to a single column wrong.
    sides = ([1, *(n for n in (2, 4) if size % n == 0 and n < size)] for size in (rows, columns))
    down, across = min(product(*sides), key=cost) if outputs <= FEW else (1, 1)
    shifted = [
        functional.pad(index, (column, across - 1 - column, row, down - 1 - row))
        for row, column in product(range(down), range(across))
    ]
    return (down, across), torch.cat(shifted).permute(0, 2, 3, 1).contiguous()


def _max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    sides = [_pair(side) for side in (kernel_size, stride or kernel_size, padding, dilation)]
    plain = sides == [(2, 2), (2, 2), (0, 0), (1, 1)] and not return_indices
    if plain and _suits(input) and input.shape[2] % 2 == input.shape[3] % 2 == 0:
        return _MaxPool.apply(input)
    return None


class _MaxPool(torch.autograd.Function):
    """Two pairwise maxima. Which side won is kept as floats, since booleans are slow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.wins = []
        # Rows first is quicker, but only columns first breaks ties as torch does.
        for axis in (3, 2) if ctx.needs_input_grad[0] else (2, 3):
            first, second = _alternate(x, axis)
            x = torch.maximum(first, second)
            if ctx.needs_input_grad[0]:
                ctx.wins.append(torch.ge(first, second, out=torch.empty_like(x)))
        return x

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        slope = slope.contiguous(memory_format=torch.channels_last)
        for axis, wins in zip((2, 3), reversed(ctx.wins), strict=True):
            shape = [2 * length if i == axis else length for i, length in enumerate(slope.shape)]
            spread = torch.empty(shape, dtype=slope.dtype, memory_format=torch.channels_last)
            first, second = _alternate(spread, axis)
            torch.sub(slope, torch.mul(slope, wins, out=first), out=second)
            slope = spread
        return slope


def _alternate(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    return x.unflatten(axis, (-1, 2)).unbind(axis + 1)


def _view(input: Tensor, *shape: Any, **options: Any) -> Tensor | None:
    """A view of channels that lie last would fail, where the model's author expects a reshape."""
    if input.is_contiguous() or options or isinstance(shape[0], torch.dtype):
        return None
    return input.reshape(*shape)


KERNELS: dict[str, Callable[..., Tensor | None]] = {
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "view": _view,
}
"""By the name of the torch function. Each returns None for arguments that it does not cover."""

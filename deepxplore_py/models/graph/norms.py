"""Upper bounds on the L2 operator norm of matrices and convolutions.

The proofs are in docs/derivations.md. Weights that are not finite give infinity.
"""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.batching import batch_size
from deepxplore_py.models.graph.devices import exact

ROUND_UP = 1 + 1e-9
"""Covers float64 rounding in a norm: about 1e-16 times the length of its sums."""

Pair = tuple[int, int]

_GRAM_BLOCK = 128
_VALUES_PER_STACK = 1 << 16


def gram(matrix: Tensor) -> Tensor:
    """`matrix @ matrix.mH`. Its symmetry saves nearly half the work."""
    if matrix.shape[-2] <= _GRAM_BLOCK:
        return matrix @ matrix.mH
    top, bottom = matrix.chunk(2, -2)
    corner = bottom @ top.mH
    return torch.cat(
        [torch.cat([gram(top), corner.mH], -1), torch.cat([corner, gram(bottom)], -1)], -2
    )


def matrix_norm(matrix: Tensor) -> float:
    """The largest singular value of a matrix, or of a stack of them, rounded up."""
    return _largest_norm([exact(matrix.detach())])


def _largest_norm(stacks: Iterable[Tensor]) -> float:
    largest = 0.0
    for stack in stacks:
        grams = gram(stack if stack.shape[-2] <= stack.shape[-1] else stack.mH)
        if not grams.diagonal(0, -2, -1).isfinite().all():
            return math.inf
        if largest:
            # A Cholesky factor proves that no eigenvalue is larger, in a tenth of the time.
            ceiling = torch.eye(grams.shape[-1], dtype=grams.dtype, device=grams.device) * largest
            grams = grams[torch.linalg.cholesky_ex(ceiling - grams).info != 0]
        if len(grams):
            largest = max(largest, torch.linalg.eigvalsh(grams).max().item())
    return math.sqrt(largest) * ROUND_UP


def conv_norm(
    weight: Tensor,
    size: Pair,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    groups: int = 1,
    work: float = 3e8,
) -> float:
    """A bound on a convolution of (height, width) inputs with any amount of zero padding.

    `work` limits the multiplications spent on the frequency response; less gives a looser bound.
    """
    kernel = _polyphase(exact(weight.detach()), stride, dilation).unflatten(0, (groups, -1))
    _, outputs, inputs, *taps = kernel.shape
    bound = math.sqrt(math.prod(taps)) * matrix_norm(kernel.flatten(2))
    if taps == [1, 1]:
        return bound
    # A real kernel needs half of the frequencies, and no matrix is cheaper than its overhead.
    cost = groups * max(outputs * inputs * min(outputs, inputs), 1000) / 2
    affordable = int(math.sqrt(min(work / cost, 1e18)))
    if affordable <= max(taps):
        return bound
    grids = [_grid(*axis, affordable) for axis in zip(size, taps, stride, strict=True)]
    peak = _largest_norm(_responses(kernel, *(points for points, _ in grids)))
    return min(bound, peak * math.prod(factor for _, factor in grids))


def _responses(kernel: Tensor, down: int, across: int) -> Iterator[Tensor]:
    """The kernel's matrices at a grid of frequencies, but for their conjugates, a few at a time."""
    points = torch.cartesian_prod(torch.arange(down), torch.arange(across // 2 + 1))
    # In random order, few are larger than all that came before.
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))]
    frequencies = points.to(kernel) / kernel.new_tensor([down, across]) * math.tau
    places = torch.cartesian_prod(*map(torch.arange, kernel.shape[3:])).to(kernel)
    matrices = kernel.flatten(3).flatten(0, 2).T
    for angles in (frequencies @ places.T).split(batch_size(matrices.shape[1], _VALUES_PER_STACK)):
        response = torch.complex(angles.cos() @ matrices, angles.sin() @ matrices)
        yield response.unflatten(1, kernel.shape[:3])


def _grid(length: int, taps: int, stride: int, affordable: int) -> tuple[int, float]:
    """How many frequencies to sample on one axis, and by how much that may miss the peak."""
    if taps == 1:
        return 1, 1.0
    without_wrapping = math.ceil((length - 1) / stride) + taps
    if without_wrapping <= affordable:
        return without_wrapping, 1.0
    return affordable, 1 / math.cos(math.pi * (taps - 1) / (2 * affordable))


def _polyphase(weight: Tensor, stride: Pair, dilation: Pair) -> Tensor:
    """The kernel of the same map with stride 1, on an input whose phases are channels."""
    if stride == dilation == (1, 1):
        return weight
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], dilation, strict=True)]
    kernel = weight.new_zeros(*weight.shape[:2], *spans)
    kernel[..., :: dilation[0], :: dilation[1]] = weight
    kernel = F.pad(kernel, (0, -spans[1] % stride[1], 0, -spans[0] % stride[0]))
    phases = kernel.unflatten(3, (-1, stride[1])).unflatten(2, (-1, stride[0]))
    return phases.permute(0, 1, 3, 5, 2, 4).flatten(1, 3)

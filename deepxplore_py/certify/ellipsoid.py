"""Carries an ellipsoid of reachable changes through a chain of small layers.

`axes` is a matrix such that every reachable change is `v @ axes` for some |v| <= 1. Each nonlinear
layer takes one multiplier for each output. Any positive multipliers for which a Cholesky
factorisation succeeds give a proof (docs/derivations.md), so they can be guessed freely.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.models.graph.norms import ROUND_UP, gram
from deepxplore_py.models.graph.ops import Activation, Linear, MaxPool, Node

_POOL_CENTRE = 0.72
"""Where the slopes of a max-pool are centred, as a share of those of an average pool."""
_POOL_SHARE = 0.78
_SHARE = 0.65
"""How much of the largest admissible multiplier is taken."""
_LEVELLING = 0.75
"""How far the multipliers make up for outputs whose changes differ in size."""
_MAX_WORK = 3e10
_MAX_ELEMENTS = 1 << 24


def is_affordable(chain: Sequence[Node]) -> bool:
    """Whether `reach` takes about a second at most, and no matrix of over 128 MB."""
    ops, start = _ops(chain)
    rank, work, elements = min(chain[0].size, chain[start].size), 0, chain[-1].size ** 2
    for i, op in enumerate(ops):
        inputs, outputs = chain[i].size, chain[i + 1].size
        if i == start:
            rank = chain[0].size
        work += rank * outputs * op.work()
        elements = max(elements, rank * inputs, rank * outputs)
        if not isinstance(op, Linear):
            taps, fewer = outputs * op.work(), min(rank, inputs)
            work += rank * fewer * max(inputs, taps) + max(fewer, outputs) ** 3
            rank, elements = outputs, max(elements, fewer * taps, outputs**2)
    return work <= _MAX_WORK and elements <= _MAX_ELEMENTS


def reach(chain: Sequence[Node], device: torch.device) -> Tensor:
    """The axes at the last node, for a change of norm 1 at the first. NaN if no proof is found."""
    ops, start = _ops(chain)
    axes = _matrix(chain[: start + 1], device)
    for op in ops[start:]:
        axes = op.apply(axes) if isinstance(op, Linear) else _cross(op, axes)
    return axes


def distances(axes: Tensor) -> Tensor:
    """Between the columns, rounded up by more than their Gram matrix can lose."""
    products = gram(axes.T)
    squares = products.diagonal()[:, None] + products.diagonal()
    return (squares * ROUND_UP - 2 * products).sqrt()


def _ops(chain: Sequence[Node]) -> tuple[list[Any], int]:
    """The ops after the first node, and how many are linear before the first that is not."""
    ops = [node.op for node in chain[1:]]
    return ops, next((i for i, op in enumerate(ops) if not isinstance(op, Linear)), len(ops))


def _matrix(chain: Sequence[Node], device: torch.device) -> Tensor:
    """The (inputs, outputs) matrix of linear ops, built from its smaller side."""
    ops, _ = _ops(chain)
    backward = chain[-1].size < chain[0].size
    matrix = torch.eye(min(chain[0].size, chain[-1].size), dtype=torch.float64, device=device)
    for op in reversed(ops) if backward else ops:
        matrix = op.transpose(matrix) if backward else op.apply(matrix)
    return matrix


def _cross(op: Activation | MaxPool, axes: Tensor) -> Tensor:
    """The axes after a nonlinear op."""
    centre, spread = _sector(op, _fewer(axes))
    sizes = torch.stack([tap.square().sum(0) for tap in spread]).sum(0)
    weights = (sizes / sizes.max()).nan_to_num(1).clamp_min(1e-6) ** -_LEVELLING
    share = _POOL_SHARE if isinstance(op, MaxPool) else _SHARE
    errors = reduce(Tensor.add_, map(gram, spread.mul_(weights.sqrt())))
    multiplier = share / _largest_eigenvalue(errors)
    rest = _cholesky(_plus_diagonal(errors.mul_(-multiplier), 1 / ROUND_UP))
    kept = torch.linalg.solve_triangular(rest, centre, upper=False)
    return _root(_plus_diagonal(gram(kept.T), 1 / (multiplier * weights)))


def _sector(op: Activation | MaxPool, axes: Tensor) -> tuple[Tensor, Tensor]:
    """Each output's change is that of `centre`, give or take the norm of those of `spread`."""
    if isinstance(op, Activation):
        low, high = op.slopes
        return axes * ((high + low) / 2), axes[None] * ((high - low) / 2)
    taps = op.window.gather(axes, 0.0)
    along = _POOL_CENTRE / math.sqrt(len(taps))
    across = math.sqrt((1 - 1 / len(taps)) / (1 - (1 / _POOL_CENTRE - 1) ** 2))
    mean = taps.mean(0)
    return mean * _POOL_CENTRE, taps.mul_(across).add_(mean * (along - across))


def _largest_eigenvalue(matrix: Tensor) -> Tensor:
    """It only guides the choice of multipliers, so an estimate will do."""
    vector = torch.randn(len(matrix), generator=torch.Generator().manual_seed(0)).to(matrix)
    for _ in range(40):
        vector = matrix @ (vector / vector.norm())
    return vector.norm()


def _fewer(axes: Tensor) -> Tensor:
    """The same ellipsoid with no more axes than dimensions."""
    return _root(gram(axes.T)) if len(axes) > axes.shape[1] else axes


def _root(shape: Tensor) -> Tensor:
    """Axes for a shape matrix, which is first widened by more than rounding can narrow it."""
    return _cholesky(_plus_diagonal(shape, 1e-12 * shape.trace() + 1e-200)).T


def _plus_diagonal(matrix: Tensor, values: Tensor | float) -> Tensor:
    """In place."""
    matrix.diagonal().add_(values)
    return matrix


def _cholesky(matrix: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return factor * math.nan if failed else factor

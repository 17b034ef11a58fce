import itertools
import math

import pytest
import torch

from deepxplore_py.certify.ellipsoid import reach
from deepxplore_py.models.graph.activations import GELU, RELU
from deepxplore_py.models.graph.ops import Dense, MaxPool, Node, Window


def pool(width, taps, stride):
    """A max-pool along one row, and every Jacobian that it can have."""
    windows = (width - taps) // stride + 1
    op = MaxPool(Window((1, 1, width), (1, 1, windows), (1, taps), (1, stride), (0, 0)), 0.0)
    rows = torch.cat([torch.eye(width), torch.zeros(1, width)])
    choices = [[-1, *range(i * stride, i * stride + taps)] for i in range(windows)]
    return op, torch.stack([rows[list(choice)] for choice in itertools.product(*choices)])


def activation(op):
    return op, torch.tensor(list(itertools.product(op.slopes, repeat=6))).diag_embed()


@pytest.mark.parametrize("rank", [1, 3, 20])
@pytest.mark.parametrize(
    ("op", "jacobians"),
    [pool(12, 4, 4), pool(4, 4, 4), pool(7, 3, 2), pool(18, 9, 9), *map(activation, (RELU, GELU))],
)
def test_the_ellipsoid_holds_the_image_under_every_possible_jacobian(op, jacobians, rank):
    _, outputs, width = jacobians.shape
    worst = 0
    for _ in range(10):
        weight = torch.randn(width, rank, dtype=torch.float64) * torch.randn(width, 1).exp()
        chain = [Node(None, (), rank)]
        chain.append(Node(Dense(weight, weight[:, 0] * 0), (chain[0],), width))
        chain.append(Node(op, (chain[1],), outputs))
        axes = reach(chain, weight.device)
        # In the ellipsoid's own coordinates, it is the unit ball.
        images = torch.linalg.pinv(axes.T) @ jacobians.double() @ weight
        worst = max(worst, torch.linalg.matrix_norm(images, 2).max().nan_to_num(math.inf))
    assert 0.6 < worst <= 1

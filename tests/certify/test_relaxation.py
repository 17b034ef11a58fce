import math

import pytest
import torch

from deepxplore_py.certify.relaxation import image, relax
from deepxplore_py.models.graph import activations
from deepxplore_py.models.graph.ops import Activation, MaxPool, Window

ACTIVATIONS = [value for value in vars(activations).values() if isinstance(value, Activation)]
ACTIVATIONS += [activations.leaky_relu(slope) for slope in (0.1, -1.0, 2.0)]
ACTIVATIONS += [activations.elu(1.0), activations.elu(1.7), activations.clamp(-0.5, 2)]
each_activation = pytest.mark.parametrize("op", ACTIVATIONS, ids=lambda op: op.name)


def intervals(count):
    lower = torch.randn(count, dtype=torch.float64) * 4
    width = 10 ** (torch.rand(count, dtype=torch.float64) * 5 - 3)
    return lower, lower + width * (torch.rand(count) > 0.1)


@each_activation
def test_stated_derivatives_hold_and_are_nearly_reached(op):
    step = 1e-3
    z = torch.arange(-30, 30, step, dtype=torch.float64)
    slopes = op(z).diff() / step
    assert op.slopes[0] - 1e-9 <= slopes.min() < op.slopes[0] + 0.01
    assert op.slopes[1] + 1e-9 >= slopes.max() > op.slopes[1] - 0.01
    smooth = ((z[1:-1, None] - torch.tensor(op.kinks)).abs() > 2 * step).all(1)
    assert (slopes.diff() / step)[smooth].abs().max() <= op.curvature + 1e-6


@each_activation
def test_lines_and_intervals_enclose_an_activation(op):
    lower, upper = intervals(300)
    origin = lower.lerp(upper, torch.rand_like(lower))
    z = lower.lerp(upper, torch.linspace(0, 1, 501, dtype=torch.float64)[:, None])
    below, above = relax(op, lower, upper, origin, torch.zeros_like(origin))
    change = op(z) - op(origin)
    assert (below.slopes * (z - origin) + below.offset <= change + 1e-11).all()
    assert (above.slopes * (z - origin) + above.offset >= change - 1e-11).all()
    least, most = image(op, lower, upper)
    assert ((least - 1e-11 <= op(z)) & (op(z) <= most + 1e-11)).all()


@pytest.mark.parametrize("floor", [0.0, -math.inf])
@pytest.mark.parametrize("geometry", [(4, 2, 2, 0), (4, 3, 2, 1), (8, 1, 1, 0)])
def test_lines_enclose_a_max_pool_even_with_rounded_deviations(geometry, floor):
    size, *rest = geometry
    op = MaxPool(Window((9, 8, 8), (9, size, size), *((n, n) for n in rest)), floor)
    lower, upper = intervals(9 * 64)
    origin, error = lower.lerp(upper, torch.rand_like(lower)), torch.rand_like(lower) / 100
    shares = (torch.rand(400, len(lower), dtype=torch.float64) * 3 - 1).clamp(0, 1)
    z = lower.lerp(upper, shares)
    below, above = relax(op, lower, upper, origin, error)
    taps = op.window.gather(z - origin + error * torch.randn_like(z).sign(), 0.0).transpose(0, 1)
    change = op(z) - op(origin[None])
    assert ((below.slopes * taps).sum(1) + below.offset <= change + 1e-11).all()
    assert ((above.slopes * taps).sum(1) + above.offset >= change - 1e-11).all()

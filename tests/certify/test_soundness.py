"""Random networks of every supported op, against exact Jacobians and attacks on the real module."""

import copy
import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from deepxplore_py.certify import Prover, bounds, margins
from deepxplore_py.certify.regions import around
from deepxplore_py.data import units
from deepxplore_py.models import ModelSpec

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.5, 1.5)


def conv(c, *args, **options):
    return nn.Conv2d(c, c, *args, **options)


def batch_norm(c):
    layer = nn.BatchNorm2d(c)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(tensor)
    layer.running_var.uniform_(0.2, 2)
    return layer


# Each takes the number of channels, and gives a layer, a function, or a function and its layers.
BLOCKS = {
    "conv": lambda c: nn.Conv2d(c, 4, 3, padding=1),
    "unpadded": lambda c: nn.Conv2d(c, 2, (2, 1)),
    "strided": lambda c: conv(c, (3, 2), stride=(2, 3), padding=(2, 1)),
    "dilated": lambda c: conv(c, 2, dilation=2, padding=1),
    "grouped": lambda c: nn.Conv2d(c, 2 * c, 3, groups=c, padding=1),
    "same": lambda c: (lambda x, f: f(F.pad(x, (0, 1, 2, 0))), conv(c, 2)),
    "reflect": lambda c: conv(c, 3, padding=1, padding_mode="reflect"),
    "replicate": lambda c: conv(c, 3, padding=1, padding_mode="replicate"),
    "circular": lambda c: conv(c, 3, padding=1, padding_mode="circular"),
    "conv1d": lambda c: (lambda x, f: f(x.flatten(2)).view(x.shape), nn.Conv1d(c, c, 3, padding=1)),
    "batch_norm": batch_norm,
    "norm_relu_norm": lambda c: nn.Sequential(
        batch_norm(c), nn.ReLU(True), batch_norm(c), conv(c, 1)
    ),
    "max_pool": lambda c: nn.MaxPool2d(2),
    "relu_max_pool": lambda c: nn.Sequential(nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)),
    "max_pool_relu": lambda c: nn.Sequential(nn.MaxPool2d(2, 1, 1, 2), nn.ReLU()),
    "overlapping_pool": lambda c: nn.MaxPool2d(3, 2, 1),
    "global_max": lambda c: lambda x: x.amax((2, 3), keepdim=True),
    "average_pool": lambda c: nn.AvgPool2d(2),
    "uneven_average": lambda c: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive_average": lambda c: nn.AdaptiveAvgPool2d((3, 5)),
    "global_average": lambda c: nn.AdaptiveAvgPool2d(1),
    "nearest": lambda c: nn.Upsample((9, 5)),
    "nearest_exact": lambda c: nn.Upsample((9, 5), mode="nearest-exact"),
    "bilinear": lambda c: nn.Upsample((5, 9), mode="bilinear"),
    "residual": lambda c: (lambda x, f, g: x + g(f(x).relu()), conv(c, 3, padding=1), conv(c, 1)),
    "in_place_residual": lambda c: (lambda x, f: f(x).sub_(x, alpha=2).relu_(), conv(c, 1)),
    "broadcast_sum": lambda c: lambda x: x - x.mean(1, keepdim=True).tanh(),
    "concat": lambda c: (lambda x, f: torch.cat([x, f(x).relu(), x[:, :1] * 0 + 1], 1), conv(c, 1)),
    "shortcut": lambda c: lambda x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1), value=0.5),
    "transpose": lambda c: lambda x: (x.transpose(2, 3).flip(1) * 3).sigmoid(),
    "unshuffle": lambda c: lambda x: F.pixel_unshuffle(x.repeat(1, 1, 2, 2), 2)[:, :4],
    "per_pixel_dense": lambda c: (lambda x, f: f(x.movedim(1, 3)).movedim(3, 1), nn.Linear(c, 3)),
    "maximum": lambda c: lambda x: torch.maximum(x, x.flip(3)) + torch.minimum(x.new_ones(1), x),
    "spelled_silu": lambda c: lambda x: x * (1.7 * x).sigmoid(),
    "spelled_gelu": lambda c: lambda x: 0.5 * x * (1 + (x / math.sqrt(2)).erf()),
    "spelled_hardswish": lambda c: lambda x: x * F.relu6(x + 3) / 6,
    "spelled_elu": lambda c: lambda x: torch.where(x > 0, (y := F.elu(x)), y / 2),
    "spelled_prelu": lambda c: lambda x: torch.where(x < 0, -2 * x, x),
    "prelu": lambda c: nn.PReLU(c),
    "tanh_gelu": lambda c: nn.GELU("tanh"),
    "abs": lambda c: torch.abs,
}
for name in [
    "ReLU",
    "ReLU6",
    "LeakyReLU",
    "ELU",
    "SELU",
    "GELU",
    "SiLU",
    "Tanh",
    "Softplus",
    "Hardswish",
    "Hardsigmoid",
]:
    BLOCKS[name] = lambda c, name=name: getattr(nn, name)()


def network(names, module):
    layers = [nn.Conv2d(3, 2, 3, padding=1)]
    for name in names:
        x = nn.Sequential(*layers).eval()(torch.zeros(1, 3, 8, 8))
        if min(x.shape[2:]) > 1:
            block = BLOCKS[name](x.shape[1])
            parts = block if isinstance(block, tuple) else (block,)
            layers.append(block if isinstance(block, nn.Module) else module(*parts))
    width = nn.Sequential(*layers).eval()(torch.zeros(1, 3, 8, 8)).numel()
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(width, 5), nn.ELU(), nn.Linear(5, 3)
    ).eval()


def in_float64(net):
    twin = copy.deepcopy(net).double().requires_grad_(False)
    mean, std = (torch.tensor(part, dtype=torch.float64).view(3, 1, 1) for part in (MEAN, STD))
    return lambda x: twin((x - mean) / std)


def least_gaps_found(function, x, radius, norm):
    """The least lead of class 0 over classes 1 and 2 that projected gradient descent finds."""
    change, least = torch.zeros(2, *x.shape, dtype=torch.float64), torch.full((2,), math.inf)
    for _ in range(8):
        logits = function((x + change.requires_grad_()).clamp(0, 1))
        gaps = logits[:, 0] - logits[:, 1:].diagonal()
        (slope,) = torch.autograd.grad(gaps.sum(), change)
        least, change = least.minimum(gaps.detach()), change.detach()
        if norm == "linf":
            change = (change - radius * slope.sign()).clamp(-radius, radius)
        else:
            change = (change - 3 * radius * F.normalize(slope.flatten(1)).view_as(change)).renorm(
                2, 0, radius
            )
    return least


def check(names, module, load, tight=False):
    net = network(names, module)
    model, x = load(ModelSpec(net, mean=MEAN, std=STD), count=3)
    prover, function, exact = Prover(model, x), in_float64(net), units(x).double()
    assert prover.reason is None
    graph = prover.lowered.graph
    torch.testing.assert_close(graph(exact), function(exact), rtol=1e-5, atol=1e-6)

    jacobians = torch.autograd.functional.jacobian(lambda x: function(x).sum(0), exact)
    jacobians = jacobians.flatten(2).transpose(0, 1)
    assert torch.linalg.matrix_norm(jacobians, 2).max() <= prover.constant
    assert (torch.cdist(jacobians, jacobians) <= prover.lipschitz.pairs).all()

    for norm, radius in (("linf", 1e-5), ("linf", 0.03), ("l2", 0.3)):
        found = least_gaps_found(function, exact[0], radius, norm)
        region = around(exact[0], radius, norm, bounds=(0, 1))
        linear = bounds.least_gaps(graph, region, 0)[1:]
        assert (bounds.least_gaps(graph, region, 0, linear=False)[1:] <= linear).all()
        assert (linear <= found + 1e-7 * radius + 1e-8).all()
        if tight and radius < 1e-3:
            at_centre = least_gaps_found(function, exact[0], 0, norm)
            assert (at_centre - linear <= 1.5 * (at_centre - found) + 1e-9).all()
    return prover, x


@pytest.mark.parametrize("name", BLOCKS)
def test_each_op(name, module, load):
    check([name, "conv", "ReLU"], module, load, tight=True)


@settings(max_examples=20)
@given(
    names=st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=5),
    norm=st.sampled_from(["l2", "linf"]),
    seed=st.integers(0, 1000),
)
def test_random_networks(names, norm, seed, module, load):
    torch.manual_seed(seed)
    prover, x = check(names, module, load)
    (certificate,) = prover.radii(x[:1], norm, "bounds")
    assume(certificate.reason != "two classes tie, up to rounding")
    assert 0 < certificate.radius < margins(prover.model, x[:1], norm=norm, steps=15).distance


def test_float32_forms_never_prove_more_than_float64_ones(module, load, monkeypatch):
    prover, x = check(["relu_max_pool", "residual", "GELU"], module, load)
    region = around(units(x[0]).double(), 0.01, "linf")
    quick = bounds.least_gaps(prover.lowered.graph, region, 0)[1:]
    monkeypatch.setattr(bounds, "_fastest_exact_type", lambda device: torch.float64)
    exact = bounds.least_gaps(prover.lowered.graph, region, 0)[1:]
    assert (quick < exact).all()
    torch.testing.assert_close(quick, exact, rtol=0, atol=1e-3)


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.MaxPool2d(2, 1), nn.MaxPool2d(3, 1, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_the_ellipsoid_holds_for_the_worst_slopes_that_a_pool_can_have(pool, seed, load):
    """With weights of one sign, the bound is nearly reached."""
    torch.manual_seed(seed)
    first = nn.Conv2d(1, 2, 1 + seed % 2, bias=False)
    width = pool(first(torch.zeros(1, 1, 4, 4))).numel()
    net = nn.Sequential(first, nn.ReLU(), pool, nn.Flatten(), nn.Linear(width, 2, bias=False))
    first.weight.data.abs_()
    net[-1].weight.data.abs_()[1].neg_()
    prover = Prover(*load(net, (1, 4, 4)))
    x = (torch.rand(3000, 1, 4, 4) ** 8).requires_grad_()
    (slopes,) = torch.autograd.grad((net(x) @ torch.tensor([1.0, -1.0])).sum(), x)
    assert 0.5 < slopes.flatten(1).norm(dim=1).max() / prover.lipschitz.pairs[0, 1] <= 1


def test_bounds_agree_with_a_full_grid_over_two_features(load):
    net = nn.Sequential(nn.Linear(2, 9), nn.ReLU(), nn.Linear(9, 9), nn.Tanh(), nn.Linear(9, 3))
    for parameter in net.parameters():
        nn.init.normal_(parameter)
    model, x = load(net, (2,), count=60)
    labels, half = model.predict(x).argmax(1), torch.rand_like(x)
    proved = Prover(model, x).keeps_label(x, x - half, x + half, labels)
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 60)] * 2)
    outputs = net((x[:, None] + half[:, None] * grid).float())
    kept = (outputs.argmax(2) == labels[:, None]).all(1)
    assert not (proved & ~kept).any()
    assert proved.sum() > kept.sum() / 3 > 5
    assert not kept.all()

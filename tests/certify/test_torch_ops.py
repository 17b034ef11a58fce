"""Every rule for a torch op, with each of the op's arguments, against torch."""

import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from deepxplore_py.models.graph import Unsupported
from deepxplore_py.models.graph.aten import RULES
from deepxplore_py.models.graph.record import record

SHAPE, aten = (1, 4, 7, 6), torch.ops.aten


def w(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


K, K1, M, V, STACK = w(6, 2, 3, 2), w(3, 4, 3), w(6, 6), w(4), w(6, 6).expand(4, 6, 6)
NORM, INDEX = (w(4), w(4) + 1, w(4) - 1, w(4) ** 2), torch.tensor([2, 0, 2])


def padding(mode):
    return [lambda x: F.pad(x, (1, 2, 3, 0), mode), lambda x: F.pad(x[0], (2, 1), mode)]


def resizing(mode, **options):
    sizes = [{"size": (3, 11)}, {"scale_factor": (1.1, 2.6)}, {"scale_factor": (0.7, 1.1)}]
    return [partial(F.interpolate, mode=mode, **size, **options) for size in sizes]


def nearest(mode):
    """Some of these sizes lie between two pixels, where float32 and float64 round apart."""
    lines = [lambda x, n=n: F.interpolate(x[0], n, mode=mode) for n in (4, 15)]
    ties = [
        lambda x, n=n: F.interpolate(x.repeat(1, 1, 2, 1)[:, :1, :, :2], (n, 2), mode=mode)
        for n in (46, 47, 49, 61, 82, 94)
    ]
    return [*resizing(mode), *ties], lines


def filling(x):
    y = x.new_ones(1, 5, 7, 8)
    y[:, 1:, :, 2:] = x
    y[:, 0] = y[:, 2].relu()
    return y


CASES = {
    "flip": [lambda x: x.flip(1, -1)],
    "roll": [lambda x: x.roll((2, -1), (1, 3)), lambda x: x.roll(5)],
    "repeat": [lambda x: x.repeat(2, 1, 2, 1, 3)],
    "index": [lambda x: x[:, INDEX, :, INDEX], lambda x: x[:, V > 0]],
    "index_select": [lambda x: x.index_select(2, INDEX)],
    "gather": [lambda x: x.gather(3, INDEX.expand(1, 2, 7, 3))],
    "pixel_shuffle": [nn.PixelShuffle(2)],
    "pixel_unshuffle": [lambda x: F.pixel_unshuffle(x[:, :, 1:], 2)],
    "channel_shuffle": [nn.ChannelShuffle(2)],
    "reflection_pad2d": padding("reflect")[:1],
    "reflection_pad1d": padding("reflect")[1:],
    "replication_pad2d": padding("replicate")[:1],
    "replication_pad1d": padding("replicate")[1:],
    "constant_pad_nd": [lambda x: F.pad(x, (1, -2, 0, 3, 1, 0), value=2.5)],
    "copy": [*padding("circular"), filling, lambda x: (x * 2).copy_(x[:, :1].tanh())],
    "upsample_nearest2d": nearest("nearest")[0],
    "upsample_nearest1d": nearest("nearest")[1],
    "_upsample_nearest_exact2d": nearest("nearest-exact")[0],
    "_upsample_nearest_exact1d": nearest("nearest-exact")[1],
    "upsample_linear1d": [
        lambda x: F.interpolate(x[0], scale_factor=1.7, mode="linear"),
        lambda x: F.interpolate(x[0], 4, mode="linear", align_corners=True),
    ],
    "upsample_bilinear2d": resizing("bilinear") + resizing("bilinear", align_corners=True),
    "upsample_bicubic2d": resizing("bicubic") + resizing("bicubic", align_corners=True),
    "_upsample_bilinear2d_aa": resizing("bilinear", antialias=True),
    "_upsample_bicubic2d_aa": resizing("bicubic", antialias=True),
    "_adaptive_avg_pool2d": [
        nn.AdaptiveAvgPool2d((3, 4)),
        lambda x: F.adaptive_avg_pool1d(x[0], 4),
    ],
    "adaptive_max_pool2d": [nn.AdaptiveMaxPool2d((1, 3))],
    "native_batch_norm": [
        lambda x: F.batch_norm(x, *NORM[2:], *NORM[:2], eps=0.3),
        lambda x: F.batch_norm(x[:, :, 0], *NORM[2:], eps=0.3),
    ],
    "_native_batch_norm_legit": [
        lambda x: aten._native_batch_norm_legit(x, *NORM, False, 0.1, 0.3)[0]
    ],
    "_native_batch_norm_legit_no_training": [
        lambda x: aten._native_batch_norm_legit_no_training(x, *NORM, 0.1, 0.3)[0]
    ],
    "clone": [lambda x: x.clone(memory_format=torch.channels_last)],
    "_to_copy": [lambda x: x.double().float()],
    "cat": [lambda x: torch.cat([x, STACK[None], x.tanh()], -2)],
    "stack": [lambda x: torch.stack([x, x.tanh()], 2)],
    "mm": [lambda x: x[0, 0] @ M, lambda x: M @ x[0, 0].T],
    "bmm": [lambda x: x[0].bmm(STACK), lambda x: STACK.bmm(x[0].mT)],
    "addmm": [lambda x: torch.addmm(x[0, 1], x[0, 0], M, beta=-2, alpha=0.5)],
    "baddbmm": [lambda x: torch.baddbmm(M[0], x[0], STACK, beta=3, alpha=-1)],
    "convolution": [
        lambda x: F.conv2d(x, K, M[0], (2, 3), (2, 1), (2, 1), 2),
        lambda x: F.conv2d(x[0], K, padding="same", groups=2),
        lambda x: F.conv1d(x.flatten(2), K1, V[:3], 2, 3, 2),
    ],
    "_convolution": [
        lambda x: aten._convolution(x, K, None, [2], [1], [1], False, [0], 2, *[False] * 4)
    ],
    "max_pool2d_with_indices": [
        nn.MaxPool2d(2),
        nn.MaxPool2d((3, 2), (2, 3), (1, 0), (2, 1), ceil_mode=True),
        lambda x: F.max_pool1d(x[0], 3, 2, 1, ceil_mode=True),
    ],
    "avg_pool2d": [
        nn.AvgPool2d(2),
        nn.AvgPool2d((3, 2), (2, 3), (1, 0), ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, divisor_override=3),
        lambda x: F.avg_pool1d(x[0], 3, 2, 1),
    ],
    "amax": [lambda x: x.amax((-1, 1), keepdim=True), torch.amax],
    "max": [lambda x: x.max(2).values, torch.max],
    "mean": [lambda x: x.mean((3, -3)), lambda x: x.mean(dtype=torch.float64)],
    "sum": [lambda x: x.sum(1, keepdim=True), torch.sum],
    "native_dropout": [lambda x: aten.native_dropout(x, 0.5, False)[0]],
    "add": [lambda x: torch.add(x, x.tanh(), alpha=3), lambda x: torch.add(M[0], x, alpha=2)],
    "sub": [lambda x: torch.sub(x, M[0], alpha=3), lambda x: torch.ones_like(x).sub_(x)],
    "rsub": [lambda x: torch.rsub(x, 2, alpha=3)],
    "mul": [lambda x: M[0] * x, lambda x: (x - 1) * F.relu6(x + 2), lambda x: x * F.hardsigmoid(x)],
    "div": [lambda x: x / (M[0] ** 2 + 1)],
    "leaky_relu": [F.leaky_relu, nn.LeakyReLU(-3)],
    "gelu": [nn.GELU(), nn.GELU("tanh")],
    "elu": [nn.ELU(-0.5), nn.SELU()],
    "softplus": [nn.Softplus(), nn.Softplus(-2, 30)],
    "_prelu_kernel": [lambda x: F.prelu(x, V)],
    "clamp": [lambda x: x.clamp(-1, 2), lambda x: x.clamp(max=V[0]), lambda x: x.clamp(2, 1)],
    "clamp_min": [lambda x: x.clamp_min(0.5)],
    "clamp_max": [lambda x: x.clamp_max(0.5)],
    "hardtanh": [nn.Hardtanh(), nn.ReLU6()],
    "maximum": [lambda x: torch.maximum(M[0], x), lambda x: torch.max(x, x.flip(2))],
    "minimum": [lambda x: torch.minimum(x, M[0]), lambda x: torch.min(x, x.tanh())],
    "gt": [lambda x: torch.where(x > 0, x, x * M[0])],
    "ge": [lambda x: torch.where(x >= 2, 2, x)],
    "lt": [lambda x: torch.where((x < 0).mT, x.mT, 0)],
    "le": [lambda x: torch.where(x <= 0, (y := F.elu(x)) * 0.5, y)],
    "where": [
        lambda x: torch.where(x < M[0], x, M[0]),
        lambda x: torch.where(x * 3 > 20, x, F.softplus(x * 3) / 3),
    ],
    **{
        name: [getattr(torch, name)]
        for name in ["neg", "relu", "sigmoid", "tanh", "abs", "erf", "erfc"]
    },
    **{name: [getattr(F, name)] for name in ("silu", "hardswish", "hardsigmoid")},
}
ON_A_GPU = {"cudnn_batch_norm": "native_batch_norm", "max_pool2d": "max_pool2d_with_indices"}
"""Ops that never reach the recorder on a CPU, and those whose rule they share."""


@pytest.mark.parametrize("name", RULES)
def test_each_rule(name, assert_lowered, monkeypatch):
    if name in ON_A_GPU:
        assert RULES[name] is RULES[ON_A_GPU[name]]
        name = ON_A_GPU[name]
    rule, calls = RULES[name], []
    monkeypatch.setitem(RULES, name, lambda *a, **k: calls.append(name) or rule(*a, **k))
    for function in CASES[name]:
        calls.clear()
        with warnings.catch_warnings(action="ignore"):
            assert_lowered(function, function, SHAPE)
        assert calls


KEPT = torch.zeros(SHAPE)


def overlapping(x):
    y = x * 2
    y[..., 1:] = y[..., :-1]
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: aten.native_dropout(x, 1e-9, None)[0], "active dropout"),
        (lambda x: x * aten.native_dropout(torch.ones(6), 1e-9, True)[0], "active dropout"),
        (lambda x: (x + KEPT, KEPT.copy_(x))[0], "kept from one call to the next"),
        (lambda x: KEPT.add_(x), "kept from one call to the next"),
        (overlapping, "overlap"),
        (lambda x: torch.where(x > 1, x, 0), "not seen to meet"),
        (lambda x: torch.where(x > 0, x.sigmoid(), 0), "not seen to meet"),
        (lambda x: torch.where(x.flip(1) > 0, x.tanh(), 0), "not seen to meet"),
        (lambda x: torch.where(x > 2, x, F.softplus(x)), "not seen to meet"),
        (lambda x: torch.where(x < 20, x, F.softplus(x)), "not seen to meet"),
        (lambda x: torch.where(x > 20, 2 * x, F.softplus(x)), "not seen to meet"),
        (lambda x: x * (x > 0), "comparison"),
        (lambda x: x * F.relu6(x + 2), "product"),
    ],
)
def test_what_would_not_be_sound_is_refused(function, reason):
    with pytest.raises(Unsupported, match=reason):
        record(function, torch.rand(SHAPE))
    assert not KEPT.any()


def test_memory_that_was_never_written_is_not_taken_for_a_constant():
    graph = record(lambda x: x + x.new_empty(6), torch.rand(SHAPE))
    assert graph(torch.rand(SHAPE)).isnan().all()


def listing(x):
    values = torch.jit.annotate(list[float], x.flatten().tolist())
    return -x if values[0] > 50 else x * 2


def test_a_branch_on_a_list_in_a_scripted_function_is_seen():
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(listing)
    before = vars(type(scripted))["__call__"]
    with pytest.raises(Unsupported, match="tolist"):
        record(scripted, torch.rand(SHAPE))
    assert vars(type(scripted))["__call__"] is before

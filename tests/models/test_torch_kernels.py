import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from deepxplore_py import demo, load_data, load_models
from deepxplore_py.models.backends.torch.kernels import KERNELS
from deepxplore_py.models.backends.torch.sites import pool


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gradient(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad((y * draw(*y.shape, seed=1)).sum(), x)[0]


sides = st.tuples(st.integers(5, 16), st.integers(5, 16))
formats = st.sampled_from([torch.contiguous_format, torch.channels_last])


@given(
    st.sampled_from([(1, 1), (1, 4), (1, 32), (3, 6), (4, 12), (16, 3)]),
    sides,
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    formats,
    st.data(),
)
def test_a_convolution_in_blocks_is_torchs(channels, size, taps, memory_format, data):
    padding = [data.draw(st.integers(0, n - 1)) for n in taps]
    x = draw(3, channels[0], *size).to(memory_format=memory_format)
    weight = draw(*reversed(channels), *taps, seed=2).to(memory_format=memory_format)
    bias = data.draw(st.sampled_from([None, draw(channels[1], seed=3)]))
    ours, theirs = (
        with_gradient(lambda x, f=f: f(x, weight, bias, padding=padding).relu_(), x)
        for f in (KERNELS["conv2d"], functional.conv2d)
    )
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [2, 4])
def test_a_map_that_is_one_block_wide(width):
    x, weight = draw(5, 1, 12, width), draw(5, 1, 3, 3, seed=1)
    ours = KERNELS["conv2d"](x, weight, padding=1)
    assert_close(ours, functional.conv2d(x.double(), weight.double(), padding=1).float())


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"dilation": 2}, {"padding": 4}, {"padding": "same"}]
)
def test_other_convolutions_are_left_to_torch(options):
    assert KERNELS["conv2d"](draw(1, 1, 9, 9), draw(2, 1, 4, 4), **options) is None


@given(st.integers(1, 17), sides, formats)
def test_a_pairwise_max_pool_is_torchs(channels, size, memory_format):
    x = draw(2, channels, 2 * size[0], 2 * size[1]).to(memory_format=memory_format)
    x = x.round()  # In a tie, the whole gradient goes to the first.
    ours, theirs = (
        with_gradient(lambda x, f=f: f(x, 2).relu_(), x)
        for f in (KERNELS["max_pool2d"], functional.max_pool2d)
    )
    assert_close(ours, theirs, rtol=0, atol=0)


@given(st.integers(1, 7), sides)
def test_pooled_neurons_have_autograds_gradient(channels, size):
    def plain(x):
        return x.mean((2, 3)), x.amin((1, 2, 3))[:, None], x.amax((1, 2, 3))[:, None]

    x = draw(3, channels, *size)
    ours, theirs = (with_gradient(lambda x, f=f: torch.cat(f(x), 1), x) for f in (pool, plain))
    assert_close(ours, theirs)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return 2 * x

    @staticmethod
    def backward(ctx, slope):
        return 2 * slope + 0 * ctx.x.view(-1)[0]


class Viewing(nn.Module):
    def __init__(self, trick=lambda x: x):
        super().__init__()
        self.trick, self.conv, self.dense = trick, nn.Conv2d(1, 6, 5), nn.Linear(864, 10)

    def forward(self, x):
        return self.dense(self.trick(functional.max_pool2d(self.conv(x), 2)).view(-1, 864))


def clamp_through_a_view(x):
    x.view(len(x), -1).clamp_(max=5)  # No input that is tried at load gets this far.
    return x


@pytest.mark.parametrize(
    ("build", "quick"),
    [
        (demo.lenet5, True),
        (Viewing, True),
        (lambda: Viewing(clamp_through_a_view), False),
        (lambda: Viewing(Doubled.apply), False),
    ],
)
def test_a_large_batch_gets_the_modules_own_answers(build, quick):
    torch.manual_seed(0)
    network, x = build().eval(), torch.rand(64, 1, 28, 28)
    (model,) = load_models([network], load_data(demo.digits()))
    assert model.runtime.is_quick(x) == quick
    with torch.no_grad():
        assert_close(model.predict(x), network(x), rtol=1e-4, atol=1e-5)
    weights = draw(64, 10, seed=1)
    ours = model.gradient(x, lambda rows, logits, _: (logits * weights[rows]).sum(1))
    assert_close(ours, with_gradient(network, x), rtol=1e-3, atol=1e-4)

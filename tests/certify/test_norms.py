import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from deepxplore_py.models.graph import conv_norm, matrix_norm


def exact_norm(weight, size, **options):
    channels = weight.shape[1] * options.get("groups", 1)
    basis = torch.eye(channels * math.prod(size), dtype=torch.float64).view(-1, channels, *size)
    return torch.linalg.matrix_norm(
        F.conv2d(basis, weight.double(), **options).flatten(1), 2
    ).item()


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=150)
@given(
    kernel=pairs(1, 4),
    size=pairs(7, 10),
    stride=pairs(1, 3),
    dilation=pairs(1, 2),
    padding=pairs(0, 4),
    groups=st.integers(1, 2),
    work=st.sampled_from([1, 1e4, 3e4, math.inf]),
    seed=st.integers(0, 1000),
)
def test_conv_norm_is_never_below_the_exact_one(kernel, size, padding, work, seed, **options):
    weight = torch.randn(2, 1 + seed % 2, *kernel, generator=torch.Generator().manual_seed(seed))
    exact = exact_norm(weight, size, padding=padding, **options)
    assert conv_norm(weight, size, work=work, **options) >= exact


def test_a_coarse_grid_allows_for_a_peak_between_its_frequencies():
    # The response of (1, -2, 1) peaks at pi, which a grid of five frequencies misses.
    weight = torch.tensor([1.0, -2.0, 1.0]).view(1, 1, 1, 3)
    assert exact_norm(weight, (1, 60), padding=(0, 1)) <= conv_norm(weight, (1, 60), work=13000)


@pytest.mark.parametrize("stride", [(1, 1), (2, 2)])
def test_conv_norm_is_tight(stride):
    weight = torch.randn(3, 2, 3, 3)
    exact = exact_norm(weight, (20, 20), padding=1, stride=stride)
    assert conv_norm(weight, (20, 20), stride=stride) <= 1.02 * exact


@pytest.mark.parametrize("seed", range(4))
def test_the_peak_is_found_among_many_frequencies(seed):
    torch.manual_seed(seed)
    weight = torch.randn(48, 40, 3, 2, dtype=torch.float64)
    responses = torch.fft.fft2(weight, s=(16, 19)).permute(2, 3, 0, 1)
    peak = torch.linalg.matrix_norm(responses, 2).max()
    assert 1 < conv_norm(weight, (14, 18)) / peak < 1 + 1e-8


@pytest.mark.parametrize("shape", [(7, 5), (301, 333)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_matrix_norm_is_exact_and_rounded_up(shape, dtype):
    matrix = torch.randn(shape, dtype=dtype)
    assert 1 < matrix_norm(matrix) / torch.linalg.svdvals(matrix)[0] < 1 + 1e-8
    assert matrix_norm(matrix * math.nan) == math.inf

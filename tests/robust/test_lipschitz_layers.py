import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deepxplore_py.errors import UsageError
from deepxplore_py.robust import (
    AOLConv2d,
    AOLLinear,
    CPLConv2d,
    CPLLinear,
    Downsample,
    LipschitzHead,
    MaxMin,
    OrthogonalLinear,
    PadChannels,
    SOCConv2d,
)
from deepxplore_py.robust.lipschitz.spectral import unit_norm

CONVOLUTIONS = {
    "cpl": lambda c, k: CPLConv2d(c, k),
    "soc": lambda c, k: SOCConv2d(c, k | 1),
    "aol": lambda c, k: AOLConv2d(c, c + 1, k),
    "aol strided": lambda c, k: AOLConv2d(c, 2, k, stride=2),
}
DENSE = {
    "orthogonal narrow": lambda c, k: OrthogonalLinear(c + k, c),
    "orthogonal wide": lambda c, k: OrthogonalLinear(c + k, 12),
    "cpl dense": lambda c, k: CPLLinear(c + k, 7),
    "aol dense": lambda c, k: AOLLinear(c + k, 5),
    "head": lambda c, k: LipschitzHead(c + k, 3),
}
KINDS = CONVOLUTIONS | DENSE


def make(kind, channels=3, kernel=3, size=(5, 4)):
    shape = (channels + kernel,) if kind in DENSE else (channels, *size)
    return KINDS[kind](channels, kernel), torch.randn(1, *shape)


def singular_values(layer, x):
    """Of the exact Jacobian. A float64 copy runs the same float32 weights."""
    layer = copy.deepcopy(layer).double().eval()
    jacobian = torch.autograd.functional.jacobian(layer, x.double(), vectorize=True)
    return torch.linalg.svdvals(jacobian.reshape(-1, x.numel()))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(
    channels=st.integers(1, 4),
    kernel=st.sampled_from([1, 2, 3, 5]),
    size=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    scale=st.sampled_from([0.0, 1e-3, 1.0, 1e3]),
    seed=st.integers(0, 99),
)
def test_no_weights_break_the_bound(kind, channels, kernel, size, scale, seed):
    torch.manual_seed(seed)
    layer, x = make(kind, channels, kernel, size)
    for name, parameter in layer.named_parameters():
        # A large bias turns every ReLU on, which is where a potential layer is nearest its bound.
        parameter.data = scale * torch.randn_like(parameter) + 100 * name.endswith("bias") * seed
    assert singular_values(layer, x)[0] <= 1 + 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_training_to_stretch_reaches_the_bound_and_stops_there(kind):
    torch.manual_seed(0)
    layer, x = make(kind)
    step = torch.randn_like(x).requires_grad_()
    optimizer = torch.optim.Adam([*layer.parameters(), step], 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        (-(layer(x + step) - layer(x)).norm() / step.norm()).backward()
        optimizer.step()
    assert 0.9 < singular_values(layer, x)[0] <= 1 + 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_eval_mode_computes_what_training_does(kind):
    torch.manual_seed(0)
    layer, x = make(kind)
    for _ in range(30):
        trained = layer(x)
    torch.testing.assert_close(layer.eval()(x), trained, atol=0.02, rtol=0)


def test_the_kernel_bound_holds_between_its_sampled_frequencies():
    torch.manual_seed(0)
    for _ in range(20):
        kernel = unit_norm(torch.randn(2, 2, 3, 3))
        response = torch.fft.rfft2(kernel, s=(97, 97)).permute(2, 3, 0, 1)
        assert 0.98 < torch.linalg.matrix_norm(response, 2).max() <= 1


@pytest.mark.parametrize("kind", ["soc", "orthogonal wide"])
def test_orthogonal_layers_shrink_no_direction(kind):
    layer, x = make(kind)
    for parameter in layer.parameters():
        parameter.data.normal_()
    assert singular_values(layer, x)[-1] > 0.9999


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_the_weight_keeps_it_within_the_bound(dtype):
    for seed in range(10):
        torch.manual_seed(seed)
        weight = CPLLinear(32).to(dtype).eval().unit_weight()
        assert weight.dtype == dtype
        assert torch.linalg.matrix_norm(weight.double(), 2) <= 1


@pytest.mark.parametrize("layer", [MaxMin(), Downsample(), Downsample(3), PadChannels(2)])
@pytest.mark.parametrize("x", [torch.zeros(1, 2, 4, 4), torch.arange(45.0).sin().view(1, 3, 5, 3)])
def test_fixed_layers_preserve_norms_even_at_ties(layer, x):
    torch.testing.assert_close(singular_values(layer, x), torch.ones(x.numel()).double())


def test_maxmin_sorts_pairs():
    assert MaxMin(constant=2)(torch.tensor([[1.0, 5, 3, 2, 7]])).tolist() == [[6, 10, 2, 4, 14]]


@pytest.mark.parametrize("kind", KINDS)
def test_eval_mode_follows_changed_weights(kind):
    (layer, x), (other, _) = make(kind), make(kind)
    for parameter in other.parameters():
        parameter.data.add_(torch.randn_like(parameter))
    layer.eval()(x)
    for ours, theirs in zip(layer.state_dict().values(), other.state_dict().values(), strict=True):
        ours.data.copy_(theirs)
    torch.testing.assert_close(layer(x), other.eval()(x))


def test_a_call_in_inference_mode_does_not_spoil_later_gradients():
    layer, x = make("cpl")
    with torch.inference_mode():
        layer.eval()(x)
    layer(x.requires_grad_()).sum().backward()
    assert x.grad.any()


def test_bad_settings_are_refused():
    with pytest.raises(UsageError, match="odd kernel"):
        SOCConv2d(4, 2)
    with pytest.raises(UsageError, match="positive"):
        MaxMin(constant=-1)

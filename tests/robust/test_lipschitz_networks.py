import math

import pytest
import torch
from torch import nn

from deepxplore_py.certify import Prover, margins
from deepxplore_py.data import load_data
from deepxplore_py.errors import UsageError
from deepxplore_py.models import load_models
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import CPLLinear, MaxMin, lipschitz_convnet, lipschitz_mlp, margin_loss

SHAPE = (1, 7, 6)
KINDS = ["dense orthogonal", "dense cpl", "dense aol", "conv cpl", "conv soc", "conv aol"]


def build(name, **constants):
    torch.manual_seed(0)
    family, kind = name.split()
    if family == "dense":
        return lipschitz_mlp(math.prod(SHAPE), 3, kind=kind, hidden=(16, 12), **constants)
    return lipschitz_convnet(
        SHAPE, 3, kind=kind, channels=(6, 8), depth=1, hidden=(12,), **constants
    )


@pytest.fixture(scope="module")
def blobs():
    generator = torch.Generator().manual_seed(0)
    centres = (torch.rand(3, *SHAPE, generator=generator) > 0.5) * 200
    y = torch.arange(48) % 3
    return (centres[y] + torch.randint(56, (48, *SHAPE), generator=generator)).byte(), y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("constant", "activation"), [(1, 1), (5, 5), (0.3, 2)])
def test_certify_proves_the_chosen_constant_after_training(blobs, kind, constant, activation):
    network, (x, y) = build(kind, constant=constant, activation_constant=activation), blobs

    def loss(network, x, y):
        return margin_loss(network(x), y, radius=1.0, constant=network.pair_constants())

    fit(network, x, y, Recipe(epochs=10, batch_size=16, learning_rate=0.05), loss=loss)
    (model,) = load_models([network], load_data(x))
    prover = Prover(model, x)
    assert prover.constant == pytest.approx(constant, rel=1e-4)
    jacobian = torch.autograd.functional.jacobian(network, x[:1] / 255).view(3, -1)
    assert 0.3 * constant < torch.linalg.matrix_norm(jacobian, 2) <= prover.constant
    radii = torch.tensor([certificate.radius for certificate in prover.radii(x)])
    assert radii.median() > 0.5
    assert (radii <= margins(model, x, steps=6).distance).all()


def test_the_constant_can_sit_in_the_activations():
    network = lipschitz_mlp(4, 2, hidden=(4, 4), constant=2, activation_constant=4)
    assert [layer.constant for layer in network[1:]] == pytest.approx([0.5, 4, 0.5, 4, 0.5])
    assert isinstance(network[2], MaxMin) and network.constant == pytest.approx(2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_and_an_export_give_the_same_network(blobs, kind):
    network, x = build(kind), blobs[0][:4] / 255
    fit(network, *blobs, Recipe(epochs=1))
    restored = build(kind).eval()
    restored.load_state_dict(network.state_dict())
    exported = torch.export.export(restored, (x,)).module()
    torch.testing.assert_close(exported(x), network(x))


def test_a_sharp_loss_is_the_hinge_on_the_certified_radius():
    logits, y = torch.tensor([[3.0, 1, 0], [0, 9, 0]]), torch.tensor([0, 1])
    pairs = torch.tensor([[0.0, 1, 6], [1, 0, 1], [6, 1, 0]])
    # The first input's radius is 3 / 6 by its pairs, and 2 / (K sqrt 2) by K. The second is safe.
    for constant, radius in [(pairs, 0.5), (2.0, math.sqrt(0.5))]:
        loss = margin_loss(logits, y, radius=2, constant=constant, sharpness=1e4)
        assert loss.item() == pytest.approx((1 - radius / 2) / 2, abs=1e-4)


def test_a_layer_of_unknown_norm_leaves_no_constant():
    network = lipschitz_mlp(4, 2, hidden=(4,))
    network.insert(1, nn.Linear(4, 4))
    for ask in (network.pair_constants, lambda: network.constant):
        with pytest.raises(UsageError, match="Linear has no stated"):
            ask()


def test_a_changed_layer_states_no_bound():
    class Louder(MaxMin):
        def forward(self, x):
            return 9 * super().forward(x)

    assert Louder().eval().lipschitz() == math.inf
    assert [CPLLinear(4).train(mode).lipschitz() for mode in (True, False)] == [math.inf, 1]

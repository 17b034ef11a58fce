import pytest
import torch
from torch import nn
from torch.nn import functional as F

from deepxplore_py.data import load_data
from deepxplore_py.errors import UsageError
from deepxplore_py.models import load_models
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import AdversarialLoss, OnceForAll, adversarial_examples

EPS = 0.1


@pytest.fixture
def linear():
    """A two-class linear model, a batch, and the batch's exact worst case."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    x, y = torch.rand(32, 1, 4, 4).mul(255).round() / 255, torch.arange(32) % 2
    weight = network[1].weight.detach()
    worst = (x + EPS * (weight[1 - y] - weight[y]).sign().view_as(x)).clamp(0, 1)
    return network, x, y, worst


@pytest.mark.parametrize("lam", [0, 0.3, 1])
def test_the_loss_mixes_the_clean_and_the_worst_case(linear, lam):
    network, x, y, worst = linear
    clean, attacked = (F.cross_entropy(network(inputs), y) for inputs in (x, worst))
    loss = AdversarialLoss(eps=EPS, lam=lam)(network, x, y)
    torch.testing.assert_close(loss, (1 - lam) * clean + lam * attacked)


def test_examples_for_a_loaded_model_are_the_worst_case(linear):
    network, x, y, worst = linear
    (model,) = load_models([network], load_data(x))
    torch.testing.assert_close(adversarial_examples(model, x, y, eps=EPS), worst)


def test_the_attack_leaves_modes_statistics_and_gradients(linear):
    _, x, y, _ = linear
    network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(16), nn.BatchNorm1d(16).eval())
    AdversarialLoss(eps=EPS)(network, x, y)
    assert [layer.num_batches_tracked for layer in network[1:]] == [1, 0]
    assert [layer.training for layer in network] == [True, True, False]
    assert all(parameter.grad is None for parameter in network.parameters())


def test_normalised_inputs_and_pixel_level_budgets_are_refused(linear):
    network, x, y, _ = linear
    with pytest.raises(UsageError, match="preprocess="):
        AdversarialLoss(eps=EPS)(network, (x - 0.5) / 0.25, y)
    with pytest.raises(UsageError, match="eps=8"):
        AdversarialLoss(eps=8)


def test_one_model_learns_both_ends_of_the_trade_off():
    # One pixel is far out of the attack's reach but right 80% of the time; the rest are always
    # right, and within its reach (Tsipras et al., 2019).
    torch.manual_seed(0)
    y = torch.arange(2048) % 2
    sign = (2.0 * y - 1).view(-1, 1, 1, 1)
    x = 0.5 + 0.03 * sign + 0.02 * torch.randn(len(y), 1, 4, 4)
    x[:, 0, 0, 0] = (y.bool() ^ (torch.rand(len(y)) > 0.8)).float()
    layers = [nn.Flatten(), nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2)]
    network = OnceForAll(nn.Sequential(*layers), lambdas=(0, 1), widths=(0.5, 1))
    recipe = Recipe(epochs=8, learning_rate=0.02)
    fit(network, x, y, recipe, loss=AdversarialLoss(eps=EPS, steps=2))

    def accuracy(lam, width, shift):
        return (network.at(lam, width)(x - shift * sign).argmax(1) == y).float().mean()

    for width in network.widths:
        assert accuracy(0, width, 0) > 0.95 and accuracy(0, width, EPS) < 0.1
        assert accuracy(1, width, 0) < 0.9 and accuracy(1, width, EPS) > 0.7

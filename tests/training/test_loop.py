import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from deepxplore_py.errors import DataError, ModelError, UsageError
from deepxplore_py.models.training import Recipe, fingerprints, fit

X = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


def test_a_custom_loss_reaches_the_least_squares_solution():
    network, target = (
        nn.Linear(4, 1, bias=False),
        X @ torch.tensor([1.0, -2, 0.5, 0]) + X[:, 0] ** 2,
    )

    def squared(network, x, y):
        return (network(x)[:, 0] - y).square().mean()

    fit(network, X, target, Recipe(epochs=300, batch_size=200, learning_rate=0.1), loss=squared)
    assert network.weight[0].tolist() == pytest.approx(np.linalg.lstsq(X, target)[0], abs=1e-3)


def test_the_seed_alone_decides_and_the_global_stream_is_untouched():
    network = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))
    weights = []
    for seed in (1, 1, 2):
        trained = copy.deepcopy(network)
        torch.rand(1)
        state = torch.get_rng_state()
        fit(trained, X, Y, Recipe(epochs=1), seed=seed)
        assert torch.equal(torch.get_rng_state(), state)
        weights.append(trained[0].weight)
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_batch_norm_never_gets_a_lone_row_and_callbacks_see_eval_mode():
    network, seen = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)), []
    recipe = Recipe(epochs=2, batch_size=199)
    fit(network, X, Y, recipe, after_epoch=lambda epoch: seen.append((epoch, network.training)))
    assert seen == [(1, False), (2, False)]
    assert network[0].num_batches_tracked == 2


def test_arrays_and_narrow_labels_train_as_tensors_do_and_must_pair_up():
    first = nn.Linear(4, 2)
    second = copy.deepcopy(first)
    fit(first, X, Y)
    fit(second, X.numpy(), Y.numpy().astype(np.int32))
    assert torch.equal(first.weight, second.weight)
    with pytest.raises(DataError, match="100 inputs and 200 labels"):
        fit(first, X[:100], Y)


def test_divergence_and_bad_settings_are_errors():
    with pytest.raises(ModelError, match="diverged"):
        fit(nn.Linear(4, 2), X * torch.inf, Y)
    with pytest.raises(UsageError, match="must be positive"):
        Recipe(epochs=0)


@given(st.integers(1, 5), st.integers(1, 64), st.integers(1, 300))
def test_every_step_has_a_rate_above_zero_and_within_the_peak(epochs, batch_size, samples):
    recipe = Recipe(epochs=epochs, batch_size=batch_size)
    assert all(0 < recipe.rate(i, samples) <= 1 for i in range(epochs * recipe.batches(samples)))


def test_rows_of_equal_values_share_a_fingerprint_whatever_their_type():
    rows = np.array([[1, 2], [2, 1], [1, 2]])
    marks = fingerprints(rows.astype(np.uint8))
    assert marks[0] == marks[2] != marks[1]
    assert (marks == fingerprints(rows.astype(float))).all()

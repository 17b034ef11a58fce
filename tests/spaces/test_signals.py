import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import generate, load_data, load_models
from deepxplore_py.constraints import Rng, load_constraints

WINDOWS = np.random.default_rng(0).normal(size=(30, 40, 3)) * [1, 100, 0.01] + [0, 9.8e3, 0]
SPREAD = WINDOWS.std((0, 1))


def edited(spec):
    data = load_data(WINDOWS)
    (constraint,) = load_constraints(spec, data)
    return data.space.stored(constraint.sample(data.batch(slice(None)), Rng(0)).x)


def test_budgets_are_in_each_channels_own_deviation():
    assert np.allclose(abs(edited("noise:eps=0.5") - WINDOWS), 0.5 * SPREAD)
    shift = (edited("offset:max=2") - WINDOWS) / SPREAD
    assert np.allclose(shift, shift[:, :1, :1])
    assert 1.5 < abs(shift).max() <= 2 + 1e-9


def test_gain_scales_all_values_alike():
    factor = edited("gain:max=0.5") / WINDOWS
    assert np.allclose(factor, factor[:, :1, :1])
    assert 0.3 < abs(factor - 1).max() <= 0.5 + 1e-9


@pytest.mark.parametrize("spec", ["dropout:length=7", "burst:length=7"])
def test_a_stretch_is_one_run_of_steps_in_all_channels(spec):
    for changed in edited(spec) != WINDOWS:
        steps = np.flatnonzero(changed.all(1))
        assert (changed.sum(), np.ptp(steps)) == (21, 6)


def test_a_network_gets_the_axes_that_it_takes():
    network = nn.Sequential(nn.Conv1d(3, 2, 40), nn.Flatten())
    data = load_data(WINDOWS)
    (model,) = load_models([network], data, task="regress")
    expected = network(torch.tensor(WINDOWS).float().mT)
    torch.testing.assert_close(model.predict(data.batch(slice(None))), expected)


def test_the_search_finds_the_one_step_that_matters(tmp_path):
    class Watcher(nn.Module):
        def forward(self, x):
            return torch.stack([3 + 0 * x[:, 0, 0], x[:, 17, 0]], 1)

    run = generate([Watcher()], WINDOWS, task="classify", constraints="burst:max=8", out=tmp_path)
    assert run.summary.rate == 1
    assert all(0 <= 17 - f.change["start"] < f.change["length"] for f in run.findings)

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import demo, load_data
from deepxplore_py.constraints import load_constraints
from deepxplore_py.diagnose import diagnose, diagnosis
from deepxplore_py.models import load_models


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.act(y)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.act = nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU()
        self.blocks = nn.Sequential(Block(), Block())
        self.hidden, self.head = nn.Linear(32, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = nn.functional.avg_pool2d(self.blocks(self.act(self.stem(x))), 7)
        return self.head(self.hidden(x.flatten(1)).relu())


@pytest.fixture
def net():
    """A small residual network for the demo's digits, with seeded weights."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = Net().eval()
        for name, value in network.state_dict().items():
            if "norm" in name and value.is_floating_point():
                value += torch.rand_like(value) - 0.5
            elif name.endswith("weight"):
                value *= 2.5
    return network


@pytest.fixture(scope="session")
def seeds():
    return load_data((demo.digits().x[:24], demo.digits().y[:24]))


@pytest.fixture(scope="session")
def pixels(seeds):
    return seeds.batch(slice(None)) / 255


@pytest.fixture
def examine(seeds, monkeypatch):
    monkeypatch.setattr(diagnosis, "SCREENING", 3e7)

    def run(baseline, candidate, data=None, constraints=(), task=None, **options):
        data = seeds if data is None else load_data(data) if isinstance(data, np.ndarray) else data
        models = load_models([baseline, candidate], data, task=task)
        return diagnose(*models, data, load_constraints(constraints, data), **options)

    return run

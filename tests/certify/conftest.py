import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.models import load_models


class Function(nn.Module):
    """Some code around some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


@pytest.fixture(scope="session")
def module():
    return Function


@pytest.fixture(scope="session")
def load():
    """A model of a source, and a raw batch of random images or rows of the given shape."""

    def load(source, shape=(3, 8, 8), count=6, **options):
        random = np.random.default_rng(0)
        if len(shape) == 1:
            data = load_data(random.normal(size=(count, *shape)))
        else:
            data = load_data(random.integers(0, 256, (count, *shape[1:], shape[0]), dtype=np.uint8))
        (model,) = load_models([source], data, **options)
        return model, data.batch(slice(None))

    return load


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)

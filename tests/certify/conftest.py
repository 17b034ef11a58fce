import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.models import load_models
from deepxplore_py.models.graph.record import SOFTMAX, record
from deepxplore_py.models.graph.translate import steps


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


@pytest.fixture(scope="session")
def assert_lowered():
    """Check the graph of a torch function against a runtime, from near zero to far out."""

    def check(function, runtime, shape):
        graph = record(function, torch.rand(shape))
        for scale in (0.1, 1, 4, 30):
            x = torch.randn(shape) * scale
            ours, theirs = graph(x.view(1, -1)), torch.as_tensor(runtime(x)).double().reshape(1, -1)
            if graph.nodes[-1].op is SOFTMAX:  # It is dropped, so only the gaps have to be right.
                theirs = theirs if theirs.min() >= 0 else theirs.exp()
                ours = ours.softmax(1)
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=2e-5 * max(scale, 1))

    return check


@pytest.fixture
def untested(monkeypatch):
    """What a rule admits that no translation in this test has met."""
    met, listed = [], steps._listed

    def spy(step, rules, varying):
        met.append((step, [name in varying for name in step.inputs]))
        return listed(step, rules, varying)

    monkeypatch.setattr(steps, "_listed", spy)

    def missing(op, rule):
        seen = [step for step, _ in met if step.op == op]
        gaps = [] if seen else [op]
        for name, values in rule.attributes.items():
            given = [step.get(name) for step in seen if name in step.attributes]
            if values is steps.ANY:
                gaps += [] if given else [name]
            else:
                gaps += [f"{name}={value}" for value in values if value not in given]
        for place in rule.optional:
            if len({any(step.inputs[place : place + 1]) for step in seen}) < 2:
                gaps.append(f"with and without input {place}")
        for place in range(min(rule.operands, 3)):
            if not any(any(varies[place : place + 1]) for step, varies in met if step.op == op):
                gaps.append(f"an activation as input {place}")
        return gaps

    return missing

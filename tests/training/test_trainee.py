"""Every trainable form learns, leaves its original alone, and is saved as a MODEL that loads."""

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py import ModelSpec, load_data, load_models
from deepxplore_py.errors import ModelError
from deepxplore_py.models.training import Recipe, trainee

RECIPE = Recipe(epochs=6, batch_size=32, learning_rate=0.02)
SCALING = {"range": 255, "mean": 100, "std": 50}
FACTORY = """
from torch import nn
def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
"""


def softmax_net():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)
    return nn.Sequential(*layers, nn.Softmax(1)).eval()


def exported(folder):
    program = torch.export.export(softmax_net(), (torch.zeros(1, 1, 8, 8),))
    torch.export.save(program, folder / "net.pt2")
    return folder / "net.pt2"


def scripted(folder):
    torch.jit.save(torch.jit.script(softmax_net()), folder / "net.pt")
    return folder / "net.pt"


def factory(folder):
    (folder / "net.py").write_text(FACTORY)
    return f"{folder / 'net.py'}:build"


def keras_net(folder=None, outputs=3):
    keras = pytest.importorskip("keras")
    layers = keras.layers
    inner = keras.Sequential([layers.Dense(8), layers.BatchNormalization(momentum=0.5)])
    x = keras.Input((8, 8, 1))
    hidden = layers.Normalization(axis=None, mean=0.5, variance=2.0)(layers.Flatten()(x))
    hidden = layers.Dropout(0.1)(inner(hidden))
    return keras.Model(x, layers.Dense(outputs, "softmax" if outputs > 1 else "sigmoid")(hidden))


def accuracy(model, data):
    return (model.predict(data.batch(slice(None))).argmax(1).numpy() == data.y).mean()


def train(copy, data, how=RECIPE):
    copy.train(data.batch(slice(None)), torch.tensor(data.y), how)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("form", [lambda _: softmax_net(), exported, scripted, factory, keras_net])
def test_a_copy_learns_and_its_file_answers_alike(form, blobs, tmp_path):
    data = load_data(blobs)
    x = data.batch(slice(None))
    (original,) = load_models([ModelSpec(form(tmp_path), **SCALING)], data)
    before = original.predict(x)

    copy = trainee(original)
    assert torch.allclose(copy.model.predict(x), before, atol=1e-5)
    train(copy, data)
    assert accuracy(copy.model, data) > 0.95
    assert torch.equal(original.predict(x), before)

    (loaded,) = load_models([str(copy.save(tmp_path / "new"))], data)
    assert torch.allclose(loaded.predict(x), copy.model.predict(x), atol=1e-4)

    fresh = [trainee(loaded, fresh_seed=seed).model for seed in (1, 1, 2)]
    assert accuracy(fresh[0], data) < 0.8
    assert torch.equal(fresh[0].predict(x), fresh[1].predict(x))
    assert not torch.equal(fresh[0].predict(x), fresh[2].predict(x))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 1)),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 1), nn.Sigmoid()),
        lambda: keras_net(outputs=1),
    ],
)
def test_one_output_trains_as_two_classes(build, blobs):
    data = load_data((blobs[0], (blobs[1] == 1).astype(int)))
    copy = trainee(load_models([ModelSpec(build(), **SCALING)], data)[0])
    train(copy, data)
    assert accuracy(copy.model, data) > 0.95


def test_frozen_layers_are_neither_forgotten_nor_trained(blobs):
    data, network = load_data(blobs), softmax_net()
    network[0].requires_grad_(False)
    copy = trainee(load_models([network], data)[0], fresh_seed=0)
    train(copy, data, Recipe(epochs=1))
    assert torch.equal(copy.network[0].weight, network[0].weight)
    assert not torch.equal(copy.network[4].weight, network[4].weight)


def test_a_users_keras_loop_gets_preprocessed_arrays(blobs):
    def loop(network, x, y):
        assert x == pytest.approx((blobs[0] - 100.0) / 50, abs=1e-5)
        network.compile("adam", "sparse_categorical_crossentropy")
        network.optimizer.learning_rate = 0.02
        network.fit(x, y, epochs=3, verbose=0)

    data = load_data(blobs)
    copy = trainee(load_models([ModelSpec(keras_net(), **SCALING)], data)[0])
    train(copy, data, loop)
    assert accuracy(copy.model, data) > 0.9


def test_a_black_box_is_refused_with_a_way_forward(blobs):
    (model,) = load_models([lambda x: np.reshape(x, (len(x), -1))[:, :3]], load_data(blobs))
    with pytest.raises(ModelError, match=r"cannot be trained.*net\.py:build"):
        trainee(model)


@pytest.mark.parametrize("fresh_seed", [None, 0])
def test_a_frozen_torch_batch_norm_keeps_its_statistics(fresh_seed, blobs):
    data, network = load_data(blobs), softmax_net()
    network[1].running_mean += 0.5
    network[:2].requires_grad_(False)
    copy = trainee(load_models([network], data)[0], fresh_seed=fresh_seed)
    train(copy, data, Recipe(epochs=1))
    torch.testing.assert_close(copy.network[1].state_dict(), network[1].state_dict())


def test_a_fresh_copy_keeps_fixed_buffers_whatever_they_are_called(blobs):
    class FixedScale(nn.Module):
        """As torchvision's FrozenBatchNorm2d, it keeps its weight in a buffer."""

        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.tensor([3.0]))

        def forward(self, x):
            return x * self.weight

    (model,) = load_models([nn.Sequential(FixedScale(), softmax_net())], load_data(blobs))
    assert trainee(model, fresh_seed=0).network[0].weight == 3


@pytest.mark.parametrize("frozen", [True, False])
def test_a_fresh_keras_copy_keeps_the_statistics_of_frozen_layers_only(frozen, blobs):
    def backbone(network):
        return network.layers[3]

    network = keras_net()
    backbone(network).layers[1].moving_mean.assign(np.full(8, 0.5))
    backbone(network).trainable = not frozen
    copy = trainee(load_models([network], load_data(blobs))[0], fresh_seed=0)
    assert (backbone(copy.network).layers[1].moving_mean.numpy() == 0.5 * frozen).all()

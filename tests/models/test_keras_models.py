import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, load_models

keras = pytest.importorskip("keras")
layers = keras.layers


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.shared = layers.Dense(3, activation="gelu")
        self.nested = keras.Sequential([layers.Dense(6), layers.PReLU(), layers.Dropout(0.5)])
        self.pool, self.last = layers.GlobalAveragePooling2D(), layers.Dense(2)

    def call(self, x):
        x = keras.ops.relu(self.shared(self.shared(x)) + x)
        return self.last(self.pool(self.nested(x)))


def test_nested_shared_and_functional_calls_in_a_subclass(load, data):
    net, x = Subclassed(), data.x / np.float32(255)
    model = load(net)
    outputs, neurons = model.observe(data.batch(slice(None)))
    assert [layer.size for layer in model.layers] == [3, 3, 3, 6, 6, 2]
    assert_allclose(outputs, net(x), atol=1e-5)
    assert_allclose(neurons.mean[:, 3:6], np.mean(net.shared(net.shared(x)), (1, 2)), atol=1e-5)
    assert "call" not in vars(net.shared)


def test_a_factory_takes_weights_that_are_refused_alone(load, data, tmp_path):
    net, path = Subclassed(), tmp_path / "net.weights.h5"
    expected = net(data.x / np.float32(255))
    net.save_weights(path)
    model = load(ModelSpec(Subclassed, weights=path))
    assert_allclose(model.predict(data.batch(slice(None))), expected, atol=1e-5)
    with pytest.raises(ModelError, match=r"weights only.*net\.py:build,weights="):
        load(path)


@pytest.mark.parametrize(("width", "activation"), [(2, "softmax"), (1, "sigmoid")])
def test_sees_through_a_fused_and_saturated_head(width, activation, load, data):
    net = keras.Sequential([keras.Input((144,)), layers.Dense(width, activation=activation)])
    kernel = np.random.default_rng(0).normal(size=(144, width)) * 1e3
    net.set_weights([kernel, np.zeros(width)])
    _, gradient = load(net).gradient(data.batch(slice(1)), lambda r, logits, _: logits[:, 1])
    assert_allclose(gradient.movedim(1, -1).numpy().ravel(), kernel[:, -1], rtol=1e-5)


def test_refuses_a_model_that_stays_random(load):
    x = keras.Input((144,))
    net = keras.Model(
        x, layers.Lambda(lambda x: x + sys.modules["tensorflow"].random.normal([144]))(x)
    )
    with pytest.raises(ModelError, match="different answers"):
        load(net)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_lambda_layer_loads_only_through_a_factory(suffix, load, data, tmp_path):
    path = tmp_path / f"net{suffix}"
    double = layers.Lambda(lambda x: 2 * x, output_shape=(144,))
    keras.Sequential([keras.Input((144,)), double]).save(path)
    with pytest.raises(ModelError, match="Lambda, which would run code"):
        load(path)
    model = load(lambda: keras.models.load_model(path, compile=False, safe_mode=False))
    assert model.predict(torch.ones(1, 3, 6, 8)).eq(2).all()


def test_keras_files_cannot_take_weights_from_other_files(source, load, tmp_path):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "linked.h5"
    with h5py.File(source("h5")) as original, h5py.File(path, "w") as linked:
        linked.attrs.update(original.attrs)
        linked["model_weights"] = h5py.ExternalLink(str(source("h5")), "model_weights")
    with pytest.raises(ModelError):
        load(path)


ON_TORCH = """
import keras, numpy, deepxplore_py as dx
L = keras.layers
stack = [L.Conv2D(5, 1, activation="relu"), L.MaxPooling2D(), L.Activation("tanh")]
net = keras.Sequential([keras.Input((6, 8, 3)), *stack, L.GlobalAveragePooling2D(), L.Dense(2)])
data = dx.load_data(numpy.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), dtype="uint8"))
(model,) = dx.load_models([net], data)
assert [layer.size for layer in model.layers] == [5, 5, 5, 5, 2], model.layers
first = keras.ops.convert_to_numpy(stack[0](data.x / numpy.float32(255))).mean((1, 2))
assert numpy.allclose(model.observe(data.batch(slice(None)))[1].mean[:, :5], first, atol=1e-6)
"""


def test_channels_on_the_torch_backend():
    env = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, "-c", ON_TORCH], env=env, check=True)


def layer(kind, name, **settings):
    return {"class_name": kind, "name": name, "config": {"name": name, **settings}}


def functional(name, inner, call):
    """Keras 2 numbers the first call of a nested model 1."""
    entry = layer("InputLayer", "x", batch_input_shape=[None, 2]) | {"inbound_nodes": []}
    last = layer("Activation", "y", activation="linear") | {"inbound_nodes": [[["net", call, 0]]]}
    stack = [entry, inner | {"inbound_nodes": [[["x", 0, 0, {}]]]}, last]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]}
    return layer("Model", name, layers=stack, **ends)


@pytest.mark.parametrize("form", ["list", "dictionary", "sequential", "functional"])
def test_keras_2_files_compute_what_they_did(form, load, tmp_path):
    h5py, rows = pytest.importorskip("h5py"), np.random.default_rng(0).normal(size=(9, 2))
    start = {"class_name": "GlorotUniform", "config": {"seed": None, "dtype": "float32"}}
    settings = {"batch_input_shape": [None, 2], "kernel_initializer": start, "use_bias": False}
    dense = layer("Dense", "net", units=2, activation="hard_sigmoid", **settings)
    config = layer("Sequential", "net", layers=[dense])
    if form == "list":
        config["config"] = [dense, layer("Dropout", "drop", rate=0.5, rng_type="stateful")]
    if form == "functional":
        config = functional("net", dense, 0)
    if form in ("sequential", "functional"):
        config = functional("outer", config, 1)
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.attrs.update(keras_version="2.2.4-tf", model_config=json.dumps(config))
        file["model_weights/net/kernel:0"] = 2 * np.eye(2, dtype="f")
        file["model_weights"].attrs["layer_names"] = ["net"]
        file["model_weights/net"].attrs["weight_names"] = ["kernel:0"]
    table = load_data(rows)
    outputs = load(tmp_path / "net.h5", table, task="regress").predict(table.batch(slice(None)))
    assert_allclose(outputs, (0.2 * 2 * rows + 0.5).clip(0, 1), atol=1e-6)


def test_the_objective_runs_on_one_thread_and_leaves_torch_as_it_was():
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    rows = np.random.default_rng(0).normal(size=(16, 4))
    seen, before = [], torch.get_num_threads()

    def objective(rows, logits, neurons):
        seen.append(torch.get_num_threads())
        return logits[:, 0]

    torch.set_num_threads(2)
    try:
        (model,) = load_models([network], load_data(rows))
        model.gradient(torch.as_tensor(rows), objective)
        assert (seen, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(before)

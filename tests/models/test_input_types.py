"""Inputs that are whole numbers: pixels are taken, and token ids are refused."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = load_data(np.random.default_rng(0).integers(0, 20, (10, 6)))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 3)

    def forward(self, x):
        return self.table(x.long()).mean(1)


class Counts(Text):
    """Looks up the positions, and only multiplies by its input."""

    def forward(self, x):
        return x.float() @ self.table(torch.arange(6))


def from_torch(module, form, example, path):
    if form == "script":
        torch.jit.script(module).save(path)
    elif form == "pt2":
        torch.export.save(torch.export.export(module, (example,)), path)
    elif form == "onnx":
        pytest.importorskip("onnx2fx")
        torch.onnx.export(module, (example,), path, dynamo=False)
    return module if form == "live" else path


def from_keras(net, form, path):
    if form == "savedmodel":
        net.export(path, verbose=False)
    elif form == "tflite":
        pytest.importorskip("ai_edge_litert")
        converter = pytest.importorskip("tensorflow").lite.TFLiteConverter
        path.write_bytes(converter.from_keras_model(net).convert())
    return net if form == "live" else path


@pytest.mark.parametrize("form", ["live", "script", "pt2", "onnx"])
def test_token_ids_are_refused_and_counts_are_not(form, load, tmp_path):
    example, path = torch.zeros(2, 6, dtype=torch.long), tmp_path / f"net.{form}"
    with pytest.raises(ModelError, match="token ids"):
        load(from_torch(Text(), form, example, path), IDS)
    net, x = Counts(), IDS.batch(slice(None))
    model = load(from_torch(net, form, example, path), IDS)
    assert_allclose(model.predict(x), net(x).detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("form", "dtype"), [("live", "float32"), ("savedmodel", "int32"), ("tflite", "float32")]
)
def test_tensorflow_token_ids_are_refused(form, dtype, load, tmp_path):
    keras = pytest.importorskip("keras")
    layers = [keras.layers.Embedding(20, 3), keras.layers.Flatten()]
    net = keras.Sequential([keras.Input((6,), dtype=dtype), *layers])
    with pytest.raises(ModelError, match="token ids"):
        load(from_keras(net, form, tmp_path / f"net.{form}"), IDS)


class Bytes(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1).float()


@pytest.mark.parametrize("form", ["pt2", "onnx", "live", "savedmodel"])
def test_a_uint8_input_takes_the_pixels_as_they_are(form, load, data, tmp_path):
    path = tmp_path / f"net.{form}"
    if form in ("pt2", "onnx"):
        source = from_torch(Bytes(), form, torch.zeros(2, 3, 6, 8, dtype=torch.uint8), path)
    else:
        keras = pytest.importorskip("keras")
        layers = [keras.layers.Rescaling(1.0), keras.layers.Flatten()]
        net = keras.Sequential([keras.Input((6, 8, 3), dtype="uint8"), *layers])
        source = from_keras(net, form, path)
    model = load(source, task="regress")
    assert np.array_equal(model.predict(data.batch(slice(None))), data.x.reshape(len(data), -1))

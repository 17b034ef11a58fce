"""Builds that the frameworks' own converters make, and published ones."""

import copy

import numpy as np
import pytest
import torch

from benchmarks.zoo import exports
from deepxplore_py import load_data

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def to_onnx(pixels, tmp_path):
    pytest.importorskip("onnxruntime")

    def export(net, form):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        exports.to_onnx(net, form, pixels[:20].numpy(), path)
        return path

    return export


@pytest.mark.parametrize("form", ["float", "fp16", "dynamic", "int8", "int8-operators"])
def test_onnx(examine, net, to_onnx, form):
    sound = examine(net, to_onnx(net, form))
    assert sound.is_build and sound.cause is None
    if form != "float":  # The expected error is a true estimate, not a loose bound.
        spare = [row.error_db - row.required_db for row in sound.layers if row.error_db < 90]
        assert len(spare) > 4 and 6 < np.median(spare) < 12
    faulty = copy.deepcopy(net)
    faulty.blocks[1].conv.padding_mode = "reflect"
    cause = examine(net, to_onnx(faulty, form)).cause
    assert (cause.layer, cause.kind) == ("blocks.1.conv", "padding")


def test_a_bad_calibration(examine, net, to_onnx):
    path = to_onnx(net, "int8")
    exports.narrow_range(path, "blocks.0.act", 0.15)
    cause = examine(to_onnx(net, "float"), path).cause
    assert (cause.layer, cause.kind) == ("/blocks/blocks.0/act/Relu", "clipping or saturation")


def test_a_quantised_baseline_may_saturate(examine, net, to_onnx):
    assert examine(to_onnx(net, "int8-operators"), net).cause is None


def test_a_quantised_version(examine, net, to_onnx):
    version, generator = copy.deepcopy(net), torch.Generator().manual_seed(0)
    for weight in version.parameters():
        weight.data *= 1 + 0.03 * torch.randn(weight.shape, generator=generator)
    assert examine(net, to_onnx(version, "int8")).is_build is False


def test_keras_against_tflite(examine, pixels, tmp_path):
    keras = pytest.importorskip("keras")
    pytest.importorskip("ai_edge_litert")

    def build(activation):
        keras.utils.set_random_seed(0)
        layers = keras.layers
        stack = [keras.Input((28, 28, 1)), layers.Conv2D(6, 3, 2), layers.BatchNormalization()]
        stack += [layers.Activation(activation, name="act"), layers.MaxPool2D(), layers.Flatten()]
        return keras.Sequential([*stack, layers.Dense(10, activation="softmax")])

    source, x = build("relu"), pixels.permute(0, 2, 3, 1).numpy()
    exports.to_tflite(source, "int8-io", x, tmp_path / "sound.tflite")
    exports.to_tflite(build("tanh"), "dynamic", x, tmp_path / "faulty.tflite")
    assert examine(source, tmp_path / "sound.tflite").checked
    cause = examine(source, tmp_path / "faulty.tflite").cause
    assert (cause.layer, cause.kind) == ("act", "activation")
    assert not any("call" in vars(layer) for layer in source.layers)


@pytest.mark.parametrize(
    ("source", "is_build"), [("mnist_model", True), ("mnist_model.keras", False)]
)
def test_published_files(examine, data_dir, source, is_build):
    """The Keras file is another training run of the same network."""
    pytest.importorskip("keras")
    pytest.importorskip("ai_edge_litert")
    folder, digits = data_dir / "models" / "esp_dl", load_data(data_dir / "mnist" / "test.npz")
    result = examine(folder / source, folder / "model_quant.tflite", digits.take(np.arange(40)))
    assert (result.is_build, result.checked, result.cause) == (is_build, is_build, None)

"""One tiny network with known weights, in every form that can be loaded."""

import warnings
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.models import load_models


class Tiny:
    """A 1x1 convolution, ReLU, 2x2 average pooling and a dense layer, with its maths in NumPy."""

    rng = np.random.default_rng(0)
    kernel, shift = rng.normal(size=(3, 4)), rng.normal(size=4) / 4
    dense, bias = rng.normal(size=(3, 4, 4, 5)) / 4, rng.normal(size=5) / 4
    images = rng.integers(0, 256, (11, 6, 8, 3), dtype=np.uint8)

    def layers(self, x):
        """Each layer's output, for (N, H, W, C) pixels in 0..1."""
        hidden = np.maximum(x @ self.kernel + self.shift, 0)
        pooled = hidden.reshape(-1, 3, 2, 4, 2, 4).mean((2, 4))
        logits = np.tensordot(pooled, self.dense, 3) + self.bias
        return [hidden, pooled, logits, np.exp(logits) / np.exp(logits).sum(1, keepdims=True)]

    def torch(self):
        conv, dense = nn.Conv2d(3, 4, 1), nn.Linear(48, 5)
        conv.weight.data = torch.tensor(self.kernel.T[:, :, None, None]).float().contiguous()
        dense.weight.data = torch.tensor(self.dense.transpose(3, 2, 0, 1).reshape(5, -1)).float()
        conv.bias.data, dense.bias.data = (
            torch.tensor(self.shift).float(),
            torch.tensor(self.bias).float(),
        )
        stack = [conv, nn.ReLU(inplace=True), nn.AvgPool2d(2), nn.Flatten(), dense, nn.Softmax(1)]
        return nn.Sequential(*stack).eval()

    def keras(self, batch=None):
        keras = pytest.importorskip("keras")
        model = keras.Sequential(
            [
                keras.Input((6, 8, 3), batch),
                keras.layers.Conv2D(4, 1, activation="relu"),
                keras.layers.AveragePooling2D(2),
                keras.layers.Flatten(),
                keras.layers.Dense(5, activation="softmax"),
            ]
        )
        model.set_weights(
            [self.kernel[None, None], self.shift, self.dense.reshape(-1, 5), self.bias]
        )
        return model

    def write(self, form, folder):
        """The network in a form, as a source for `load_models`."""
        kind, _, variant = form.partition("-")
        path = folder / f"{form}.{kind}"
        if kind in ("module", "script", "pt2", "onnx", "factory"):
            return self._from_torch(kind, variant, path)
        if kind == "function":
            return lambda x: self.layers(x)[-1]
        model = self.keras(1 if variant == "static" else None)
        if variant == "live":
            return model
        if kind in ("keras", "h5"):
            model.save(path)
            return path
        if kind == "savedmodel":
            model.export(path, verbose=False)
            return path
        pytest.importorskip("ai_edge_litert")
        tf = pytest.importorskip("tensorflow")
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        if variant == "int8":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: [
                [np.float32([x / 255])] for x in self.images
            ]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        path.write_bytes(converter.convert())
        return path

    def _from_torch(self, kind, variant, path):
        module, example = self.torch(), (torch.zeros(1 if variant == "static" else 4, 3, 6, 8),)
        free = None if variant else ({0: torch.export.Dim("batch")},)
        if kind == "script":
            if variant == "live":
                return torch.jit.script(module)
            torch.jit.trace(module, example).save(path)
        elif kind == "pt2":
            torch.export.save(torch.export.export(module, example, dynamic_shapes=free), path)
        elif kind == "onnx":
            pytest.importorskip("onnx2fx")
            pytest.importorskip("onnxscript")
            torch.onnx.export(module, example, path, dynamic_shapes=free, verbose=False)
        elif kind == "factory":
            torch.save(module.state_dict(), path)
            path.with_suffix(".py").write_text(FACTORY)
            return f"{path.with_suffix('.py')}:build,weights={path}"
        return module if kind == "module" else path


FACTORY = """
from torch.nn import *

def build():
    return Sequential(Conv2d(3, 4, 1), ReLU(), AvgPool2d(2), Flatten(), Linear(48, 5), Softmax(1))
"""


@pytest.fixture(scope="session")
def tiny():
    return Tiny()


@pytest.fixture(scope="session")
def data(tiny):
    return load_data(tiny.images)


@pytest.fixture(scope="session")
def source(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms, with spaces")

    @cache
    def write(form):
        with warnings.catch_warnings(action="ignore"):
            return tiny.write(form, folder)

    return write


@pytest.fixture(scope="session")
def load(data):
    """Load one model for the tiny images, or for other data."""
    return lambda model, inputs=data, **options: load_models([model], inputs, **options)[0]

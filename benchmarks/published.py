"""The networks published with DeepXplore, rebuilt around their weights in PyTorch and in Keras.

Each factory is also a MODEL: `benchmarks.published:lenet1`, `benchmarks.published:lenet1_keras`.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import nn

from deepxplore_py.models import ModelSpec

# The weights file, the channels of the convolutions, and the widths of the dense layers.
NETWORKS = {
    "lenet1": ("mnist/Model1.h5", (4, 12), (10,)),
    "lenet4": ("mnist/Model2.h5", (6, 16), (84, 10)),
    "lenet5": ("mnist/Model3.h5", (6, 16), (120, 84, 10)),
    "pdf1": ("pdf/Model1.h5", (), (200, 200, 2)),
    "pdf2": ("pdf/Model2.h5", (), (200, 200, 200, 2)),
    "pdf3": ("pdf/Model3.h5", (), (200, 200, 200, 200, 2)),
}


def data_dir() -> Path:
    """The folder of data sets and third-party models."""
    if not os.environ.get("DEEPXPLORE_DATA"):
        raise SystemExit("Set DEEPXPLORE_DATA to the folder of data sets and models.")
    return Path(os.environ["DEEPXPLORE_DATA"])


def weights_file(name: str) -> Path:
    return data_dir() / "models" / "deepxplore" / NETWORKS[name][0]


def in_torch(name: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels = 0
    for kernel, bias in _weights(name):
        if kernel.ndim == 4:
            channels = kernel.shape[3]
            layer = nn.Conv2d(kernel.shape[2], channels, 5, padding=2)
            layer.load_state_dict({"weight": kernel.permute(3, 2, 0, 1), "bias": bias})
            layers += [layer, nn.ReLU(), nn.MaxPool2d(2)]
            continue
        if channels:  # Keras flattens channels last.
            kernel = kernel.unflatten(0, (-1, channels)).transpose(0, 1).flatten(0, 1)
            layers.append(nn.Flatten())
            channels = 0
        dense = nn.Linear(*kernel.shape)
        dense.load_state_dict({"weight": kernel.T, "bias": bias})
        layers += [dense, nn.ReLU()]
    return nn.Sequential(*layers[:-1], nn.Softmax(1)).eval()


def in_keras(name: str) -> Any:
    import keras
    from keras import layers

    _, convolutions, widths = NETWORKS[name]
    stack = [keras.Input((28, 28, 1) if convolutions else (135,))]
    for channels in convolutions:
        stack += [layers.Conv2D(channels, 5, padding="same", activation="relu"), layers.MaxPool2D()]
    stack += [layers.Flatten()] if convolutions else []
    stack += [layers.Dense(width, activation="relu") for width in widths[:-1]]
    stack += [layers.Dense(widths[-1]), layers.Activation("softmax")]
    model = keras.Sequential(stack, name=name)
    model.load_weights(weights_file(name))
    return model


def _weights(name: str) -> list[list[torch.Tensor]]:
    """The kernel and bias of each layer that has them."""
    with h5py.File(weights_file(name)) as file:
        groups = [file[layer] for layer in file.attrs["layer_names"]]
        arrays = [[group[key][()] for key in group.attrs["weight_names"]] for group in groups]
    return [list(map(torch.from_numpy, pair)) for pair in arrays if pair]


lenet1, lenet4, lenet5, pdf1, pdf2, pdf3 = (partial(in_torch, name) for name in NETWORKS)
lenet1_keras, lenet4_keras, lenet5_keras, pdf1_keras, pdf2_keras, pdf3_keras = (
    partial(in_keras, name) for name in NETWORKS
)


def lenets(framework: str = "torch") -> list[ModelSpec]:
    """LeNet-1, LeNet-4 and LeNet-5 in "torch" or "keras"."""
    return [_spec(name, framework) for name in ("lenet1", "lenet4", "lenet5")]


def pdf_nets(framework: str = "torch") -> list[ModelSpec]:
    """The three PDF classifiers, which standardise the raw features that they are given."""
    scaler = data_dir() / "pdf" / "scaler.npz"
    return [_spec(name, framework, scaler=scaler) for name in ("pdf1", "pdf2", "pdf3")]


def _spec(name: str, framework: str, **options: Any) -> ModelSpec:
    suffix = {"torch": "", "keras": "_keras"}[framework]
    return ModelSpec(f"benchmarks.published:{name}{suffix}", **options)

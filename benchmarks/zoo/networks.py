"""The zoo's networks. Two are trained here, once, and the others are published."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks import published
from deepxplore_py import load_data

OUT = Path(__file__).parents[1] / "out" / "zoo"
SEEDS, TEST, CALIBRATION = 300, 2000, 200
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.stride, self.padding = after // before, (after - before) // 2
        self.conv1 = nn.Conv2d(before, after, 3, self.stride, 1, bias=False)
        self.bn1, self.relu1 = nn.BatchNorm2d(after), nn.ReLU()
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2, self.relu2 = nn.BatchNorm2d(after), nn.ReLU()

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(x)))))
        if self.padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return self.relu2(y + x)


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1, self.relu = nn.BatchNorm2d(16), nn.ReLU()
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(before, after), Block(after, after), Block(after, after))
            for before, after in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.layer3(self.layer2(self.layer1(self.relu(self.bn1(self.conv1(x))))))
        return self.linear(x.mean((2, 3)))


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.fc1, self.gelu = nn.Linear(width, 2 * width), nn.GELU()
        self.fc2 = nn.Linear(2 * width, width)

    def forward(self, x):
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.fc2(self.gelu(self.fc1(self.norm2(x))))


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.positions = nn.Parameter(0.1 * torch.randn(1, 16, width))
        self.blocks = nn.Sequential(*(Encoder(width) for _ in range(3)))
        self.norm, self.head = nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 10)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def resnet20() -> nn.Module:
    path = published.data_dir() / "models" / "misc" / "resnet20-12fca82f.th"
    state = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
    network = ResNet20()
    network.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    return network.eval()


def vit() -> nn.Module:
    torch.manual_seed(0)
    network, path = VisionTransformer(), OUT / "vit.pt"
    if not path.exists():
        x, y = map(torch.from_numpy, _digits())
        optimiser = torch.optim.AdamW(network.parameters(), 2e-3)
        for rows in torch.randint(len(x), (1200, 64)):
            optimiser.zero_grad()
            functional.cross_entropy(network(x[rows][:, None]), y[rows]).backward()
            optimiser.step()
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path, weights_only=True))
    return network.eval()


def resnet8() -> Any:
    import keras

    path = published.data_dir() / "models" / "mlperf_tiny" / "pretrainedResnet.h5"
    return keras.models.load_model(path, compile=False)


def mobilenet() -> Any:
    """Inverted residual blocks, with depthwise convolutions, ReLU6 and hard swish."""
    import keras
    from keras import layers

    path = OUT / "mobilenet.keras"
    if path.exists():
        return keras.models.load_model(path, compile=False)

    def unit(x, convolution, activation):
        name = convolution.name.removesuffix("_conv")
        x = layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(convolution(x))
        return layers.Activation(activation, name=f"{name}_act")(x) if activation else x

    keras.utils.set_random_seed(0)
    plain = {"padding": "same", "use_bias": False}
    image = keras.Input((28, 28, 1))
    x = unit(image, layers.Conv2D(12, 3, 2, name="stem_conv", **plain), "hard_swish")
    for name, width, stride in (("a", 12, 1), ("b", 24, 2), ("c", 24, 1)):
        y = unit(x, layers.Conv2D(3 * width, 1, name=f"{name}_expand_conv", **plain), "relu6")
        y = unit(y, layers.DepthwiseConv2D(3, stride, name=f"{name}_depth_conv", **plain), "relu6")
        y = unit(y, layers.Conv2D(width, 1, name=f"{name}_project_conv", **plain), None)
        x = layers.Add(name=f"{name}_add")([x, y]) if stride == 1 else y
    x = unit(x, layers.Conv2D(64, 3, 2, name="top_conv", **plain), "relu")
    x = layers.GlobalAveragePooling2D(name="pooling")(x)
    model = keras.Model(image, layers.Dense(10, activation="softmax", name="classes")(x))
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    x, y = _digits()
    model.fit(x[:30000, :, :, None], y[:30000], batch_size=64, verbose=0)
    model.save(path)
    return mobilenet()


def lenet5_in_keras() -> Any:
    """With the names that the same layers have in torch, which are their positions."""
    import keras
    from keras import layers

    x = image = keras.Input((28, 28, 1))
    for at, width in ((0, 6), (3, 16)):
        x = layers.Conv2D(width, 5, padding="same", name=f"{at}")(x)
        x = layers.MaxPool2D(name=f"{at + 2}")(layers.Activation("relu", name=f"{at + 1}")(x))
    x = layers.Flatten(name="6")(x)
    for at, width in ((7, 120), (9, 84)):
        x = layers.Activation("relu", name=f"{at + 1}")(layers.Dense(width, name=f"{at}")(x))
    model = keras.Model(image, layers.Dense(10, activation="softmax", name="11")(x))
    model.set_weights(published.in_keras("lenet5").get_weights())
    return model


def _digits() -> tuple[np.ndarray, np.ndarray]:
    with np.load(published.data_dir() / "mnist" / "train.npz") as file:
        return file["x"].astype(np.float32) / 255, file["y"].astype(np.int64)


@dataclass(frozen=True)
class Network:
    build: Callable[[], Any]
    framework: str
    data: str
    options: dict[str, Any]
    """The options of a MODEL that give it its preprocessing."""


NETWORKS = {
    "resnet20": Network(resnet20, "torch", "cifar10/test.npz", {"mean": MEAN, "std": STD}),
    "vit": Network(vit, "torch", "mnist/test.npz", {}),
    "pdf": Network(published.pdf3, "torch", "pdf/contagio.npz", {"scaler": "pdf/scaler.npz"}),
    "resnet8": Network(resnet8, "keras", "cifar10/test.npz", {"range": 255}),
    "mobilenet": Network(mobilenet, "keras", "mnist/test.npz", {}),
    "lenet5": Network(lenet5_in_keras, "keras", "mnist/test.npz", {}),
}


def options(name: str) -> dict[str, Any]:
    own = NETWORKS[name].options
    return own | ({"scaler": published.data_dir() / own["scaler"]} if "scaler" in own else {})


@cache
def inputs(name: str, part: str) -> Any:
    """The "seeds", the "test" set that holds them, or other inputs for "calibration"."""
    data = load_data(published.data_dir() / NETWORKS[name].data)
    order = np.random.default_rng(0).permutation(len(data))
    parts = {"seeds": order[:SEEDS], "test": order[:TEST], "calibration": order[-CALIBRATION:]}
    return data.take(parts[part])

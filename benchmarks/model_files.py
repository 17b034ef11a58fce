"""Load third-party model files as they are, and compare their accuracy with the listed one.

python -m benchmarks.model_files [PART OF A NAME]...
"""

import sys
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from benchmarks.published import NETWORKS, data_dir
from deepxplore_py.data import Dataset, load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import Model, Whitebox, check_models, load_models

MNIST, CIFAR, PDF = "mnist/test.npz", "cifar10/test.npz", "pdf/contagio.npz"
SPEECH = "speech/mfcc_49x10.npz"
DIGITS = "the 8x8 digits of scikit-learn"
OVAL = "mean=0.485/0.456/0.406,std=0.225"
RESNET = "mean=0.4914/0.4822/0.4465,std=0.2471/0.2435/0.2616"
IMAGENET = "mean=0.485/0.456/0.406,std=0.229/0.224/0.225"
SCALER = "scaler={data}/pdf/scaler.npz"


@dataclass(frozen=True)
class Case:
    file: str
    data: str
    accuracy: float
    """As listed, in percent."""
    options: str = ""
    factory: str = ""
    """What builds the network, for a file that holds weights only."""

    def load(self, data: Dataset) -> Model:
        path = data_dir() / "models" / self.file
        source = f"benchmarks.{self.factory},weights={path}" if self.factory else str(path)
        options = self.options.format(data=data_dir())
        return load_models([f"{source},{options}" if options else source], data)[0]


def _published(name: str, data: str, accuracy: float, options: str = "") -> Case:
    file = f"deepxplore/{NETWORKS[name][0]}"
    return Case(file, data, accuracy, options, f"published:{name}_keras")


CASES = [
    Case("mlperf_tiny/pretrainedResnet.h5", CIFAR, 87.19, "range=255"),
    Case("mlperf_tiny/pretrainedResnet.tflite", CIFAR, 87.19, "range=255"),
    Case("mlperf_tiny/pretrainedResnet_quant.tflite", CIFAR, 86.97, "range=255"),
    Case("mlperf_tiny/kws_ref_model", SPEECH, 95.67),
    Case("mlperf_tiny/kws_ref_model.tflite", SPEECH, 94.33),
    Case("vnncomp2021/mnist-net_256x2.onnx", MNIST, 98.08),
    Case("vnncomp2021/mnist-net_256x4.onnx", MNIST, 97.64),
    Case("vnncomp2021/mnist-net_256x6.onnx", MNIST, 96.89),
    Case("vnncomp2021/mnist_relu_9_200.onnx", MNIST, 94.95),
    Case("vnncomp2021/ffnnSIGMOID__Point_6x200.onnx", MNIST, 97.66),
    Case("vnncomp2021/Convnet_avgpool.onnx", MNIST, 97.95),
    Case("vnncomp2021/Convnet_maxpool.onnx", MNIST, 97.92),
    Case("vnncomp2021/cifar_base_kw.onnx", CIFAR, 58.53, OVAL),
    Case("vnncomp2021/cifar_deep_kw.onnx", CIFAR, 55.31, OVAL),
    Case("vnncomp2021/cifar_wide_kw.onnx", CIFAR, 61.62, OVAL),
    Case("vnncomp2021/cifar_base_kw.pth", CIFAR, 58.53, OVAL, "model_files:cifar_base"),
    Case("vnncomp2021/resnet_2b.onnx", CIFAR, 69.25, RESNET),
    Case("vnncomp2021/resnet_4b.onnx", CIFAR, 77.20, RESNET),
    Case("vnncomp2021/cifar10_small.onnx", CIFAR, 63.14),
    Case("onnx_zoo/mnist-7.onnx", MNIST, 98.90),
    Case("onnx_zoo/mnist-12-int8.onnx", MNIST, 98.92, "range=255"),
    _published("lenet1", MNIST, 97.88),
    _published("lenet4", MNIST, 98.52),
    _published("lenet5", MNIST, 98.81),
    _published("pdf1", PDF, 98.78, SCALER),
    _published("pdf2", PDF, 99.22, SCALER),
    _published("pdf3", PDF, 98.96, SCALER),
    Case("esp_dl/mnist_model.keras", MNIST, 97.19),
    Case("esp_dl/mnist_model", MNIST, 97.41),
    Case("esp_dl/model_quant.tflite", MNIST, 97.39),
    Case("misc/burn_mnist.pt", MNIST, 99.15, "mean=0.1307,std=0.3081", "model_files:BurnNet"),
    Case("misc/resnet20-12fca82f.th", CIFAR, 91.73, IMAGENET, "model_files:ResNet20"),
    Case("misc/kzarama_mnist.h5", MNIST, 99.40),
    Case("misc/kzarama_digits8x8_keras2.keras", DIGITS, 99.67, "range=1.0625"),
]


def cifar_base() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(1024, 100), nn.ReLU(), nn.Linear(100, 10)),
    )


class BurnNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3)
        self.conv3, self.norm1 = nn.Conv2d(16, 24, 3), nn.BatchNorm2d(24)
        self.fc1, self.fc2 = nn.Linear(24 * 22 * 22, 32), nn.Linear(32, 10)
        self.norm2 = nn.BatchNorm1d(10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for conv in (self.conv1, self.conv2, self.conv3):
            x = conv(x).relu()
        x = self.fc1(self.norm1(x).flatten(1)).relu()
        return self.norm2(self.fc2(x)).log_softmax(1)


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.stride, self.padding = after // before, (after - before) // 2
        self.conv1 = nn.Conv2d(before, after, 3, self.stride, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = x[:, :, :: self.stride, :: self.stride]
        shortcut = functional.pad(shortcut, (0, 0, 0, 0, self.padding, self.padding))
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + shortcut).relu()


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(before, after), Block(after, after), Block(after, after))
            for before, after in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        return self.linear(x.mean((2, 3)))


def test_set(name: str, count: int | None = None) -> Dataset:
    if name != DIGITS:
        return load_data(data_dir() / name, count=count)
    from sklearn.datasets import load_digits

    digits = load_digits()  # Its values run to 16, which becomes 240, and with the range 1.
    return load_data(((digits.images * 15).astype("uint8"), digits.target), count=count)


def accuracy(model: Model, data: Dataset) -> float:
    return 100 * (model.predict(data.batch(slice(None))).argmax(1).numpy() == data.y).mean()


def report(case: Case, data: Dataset) -> bool:
    """Print the case's row, and return whether it is as listed."""
    try:
        model = case.load(data)
        check_models([model], data)
    except ModelError as error:
        print(f"{case.file:45} refused: {error}")
        return False
    measured = accuracy(model, data)
    neurons = sum(layer.size for layer in model.layers) if isinstance(model, Whitebox) else "-"
    print(
        f"{case.file:45} {case.accuracy:6.2f} {measured:8.2f} {neurons:>7} {model.kind}",
        *model.notes,
    )
    return round(measured, 2) == case.accuracy


def main() -> None:
    sets = {name: test_set(name) for name in (MNIST, CIFAR, PDF, SPEECH, DIGITS)}
    cases = [case for case in CASES if any(part in case.file for part in sys.argv[1:] or [""])]
    print(f"{'file':45} listed measured neurons outputs")
    missed = [case.file for case in cases if not report(case, sets[case.data])]
    print(f"{len(cases) - len(missed)} of {len(cases)} as listed", *missed)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()

"""MNIST and Fashion-MNIST, for the benchmarks that train."""

import gzip
import os
from pathlib import Path

import numpy as np

from deepxplore_py import load_data

# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def mnist(split="train"):
    with np.load(Path(os.environ["DEEPXPLORE_DATA"]) / "mnist" / f"{split}.npz") as file:
        return _dataset(file["x"], file["y"])


def fashion_mnist(split="train"):
    prefix = {"train": "train", "test": "t10k"}[split]
    x = _idx(FASHION / f"{prefix}-images-idx3-ubyte.gz", header=16)
    return _dataset(x, _idx(FASHION / f"{prefix}-labels-idx1-ubyte.gz", header=8))


def _idx(path, header):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header).copy()


def _dataset(x, y):
    return load_data((x.reshape(-1, 28, 28, 1), y.astype(np.int64)))

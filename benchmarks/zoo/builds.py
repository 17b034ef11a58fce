"""The list of builds, which follows from a seed, and their files, which are made once."""

import json
import zlib
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import published
from benchmarks.zoo import exports
from benchmarks.zoo.networks import NETWORKS, OUT, inputs, options
from deepxplore_py.models import ModelSpec, load_models

SOUND = {
    "resnet20": "float dynamo fp16 dynamic int8 int8-operators int8-percentile int8-mixed",
    "vit": "float dynamo fp16 dynamic int8 int8-operators int8-percentile int8-mixed",
    "pdf": "float fp16 dynamic int8",
    "resnet8": "float fp16 dynamic int8 int8-io int16",
    "mobilenet": "float fp16 dynamic int8 int8-io int8-per-tensor",
    "lenet5": "float fp16 dynamic int8",
}
_USUAL = "scale transposed channels activation no-activation clip sleeping"
_NORMED = f"{_USUAL} epsilon bias wrap sleeping sleeping-any softmax classes normalised"
FAULTY = {
    "resnet20": f"{_NORMED} padding padding padding epsilon sleeping range range bgr",
    "vit": f"{_NORMED} epsilon activation sleeping-any",
    "pdf": f"{_USUAL} softmax",
    "resnet8": f"{_NORMED} padding padding padding sleeping bgr",
    "mobilenet": f"{_NORMED} padding padding unscaled",
    "lenet5": f"{_USUAL} padding padding",
}
KINDS = {
    "padding": "padding",
    "scale or epsilon": "scale epsilon",
    "activation": "activation no-activation",
    "clipping or saturation": "clip sleeping sleeping-any range",
    "overflow": "wrap",
    "weights or layout": "transposed channels bias",
    "preprocessing": "bgr unscaled normalised",
    "output": "softmax classes",
}
OPTIONS = {"bgr": {"channels": "bgr"}, "unscaled": {"range": 255}}
FINE = ("epsilon", "sleeping", "sleeping-any", "wrap")
"""Faults that stay in float32. Rounding would drown some, and the others need its range."""


@dataclass(frozen=True)
class Build:
    number: int
    network: str
    form: str
    fault: str | None
    from_file: bool
    """Whether the baseline is the float export, and not the source."""
    held_out: bool = False

    @property
    def name(self) -> str:
        return f"{self.number:03}-{self.network}-{self.form}-{self.fault or 'sound'}"

    @property
    def kind(self) -> str | None:
        return next((kind for kind, own in KINDS.items() if self.fault in own.split()), None)

    @property
    def path(self) -> Path:
        is_torch = NETWORKS[self.network].framework == "torch"
        return OUT / f"{self.name}.{'onnx' if is_torch else 'tflite'}"


def catalogue(seed: int = 0) -> list[Build]:
    """A third of the sound builds, and of the faulty ones, is held out."""
    rng = np.random.default_rng(seed)
    rows = [(net, form, None) for net, forms in SOUND.items() for form in forms.split()]
    sound = len(rows)
    for net, faults in FAULTY.items():
        for fault in faults.split():
            form = str(rng.choice(["float", "fp16", "int8"], p=[0.35, 0.2, 0.45]))
            rows.append(
                (net, "float" if fault in FINE else "int8" if fault == "range" else form, fault)
            )
    builds = []
    for number, (net, form, fault) in enumerate(rows):
        from_file = net == "lenet5" or (rng.random() < 0.25 and net != "resnet8")
        builds.append(Build(1000 * seed + number, net, form, fault, from_file))
    groups = np.arange(sound), np.arange(sound, len(rows))
    held = {int(i) for group in groups for i in rng.permutation(group)[: len(group) // 3]}
    return [replace(build, held_out=i in held) for i, build in enumerate(builds)]


@cache
def source(network: str) -> Any:
    OUT.mkdir(parents=True, exist_ok=True)
    return NETWORKS[network].build()


@cache
def prepared(network: str, part: str) -> np.ndarray:
    """Inputs as the network itself takes them."""
    data = inputs(network, part)
    (model,) = load_models([ModelSpec(source(network), **options(network))], data)
    x = data.batch(slice(None))
    return model.preprocess(x / 255 if x.dtype == torch.uint8 else x).contiguous().numpy()


def baseline(build: Build) -> ModelSpec:
    net = build.network
    if not build.from_file:
        return ModelSpec(source(net), name="source", **options(net))
    in_onnx = net == "lenet5" or NETWORKS[net].framework == "torch"
    path = OUT / f"{net}.{'onnx' if in_onnx else 'tflite'}"
    if not path.exists():
        x = prepared(net, "calibration")
        if net == "lenet5":
            exports.to_onnx(published.lenet5(), "float", x.transpose(0, 3, 1, 2), path)
        else:
            (exports.to_onnx if in_onnx else exports.to_tflite)(source(net), "float", x, path)
    return ModelSpec(str(path), name="source", **options(net))


def candidate(build: Build) -> ModelSpec:
    truth(build)
    settings = options(build.network) | OPTIONS.get(build.fault or "", {})
    return ModelSpec(str(build.path), name="build", **settings)


def truth(build: Build) -> list[str]:
    """The layer at fault and its fused neighbours. The build is made if it is not there."""
    record = build.path.with_suffix(".json")
    if not record.exists():
        record.write_text(json.dumps(_make(build)))
    return json.loads(record.read_text())


def _make(build: Build) -> list[str]:
    net, fault, framework = build.network, build.fault, NETWORKS[build.network].framework
    faults = import_module(f"benchmarks.zoo.{framework}_faults")
    network, rng = source(net), np.random.default_rng(zlib.crc32(build.name.encode()))
    layer, layers = "", []
    if fault and build.kind not in ("preprocessing", "output"):
        layer = str(rng.choice(faults.places(network, fault)))
        layers = [layer, *(own for own in faults.fused_with(network, layer) if own != layer)]
    if fault and fault not in (*OPTIONS, "range"):
        network = faults.plant(network, fault, layer, prepared(net, "seeds"), rng)
    export = exports.to_onnx if framework == "torch" else exports.to_tflite
    export(network, build.form, prepared(net, "calibration"), build.path)
    if fault == "range":
        exports.narrow_range(build.path, layer, 0.15)
    return layers


def names_layer(build: Build, named: str) -> bool:
    """Whether a layer, as the baseline names it, is the one at fault or a fused neighbour."""
    if not build.from_file:
        return named in truth(build)
    if build.network == "mobilenet":  # The converter adds a scope and a number to each name.
        return any(layer in named for layer in truth(build))
    return exports.dotted(named) in truth(build)

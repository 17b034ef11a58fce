"""Copies of Keras 2 files that Keras 3 opens, and that compute what they did in Keras 2."""

import io
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepxplore_py.errors import require

_OLD_LAYERS = "_layer_checkpoint_dependencies"
_UNUSED = {
    "Depthwise|Separable": ("kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    "SpatialDropout": ("trainable", "noise_shape"),
    "Random|Gaussian|.*Dropout": ("rng_type",),
}
"""Settings that these kinds of layer lack in Keras 3, and that have no part in their answers."""
_IDLE = {"groups": 1, "time_major": False, "renorm": False, "ragged": False}
"""Settings that some Keras 3 layers lack, with the value at which they did nothing."""


def restore_activations(model: Any) -> None:
    """Keras 3 gives hard_sigmoid another slope. It was the default gate of LSTM and GRU layers."""
    keras = require("keras", "tensorflow")

    def keras2_hard_sigmoid(x: Any) -> Any:
        return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)

    for layer in model._flatten_layers():
        settings = vars(layer)
        for key in ("activation", "recurrent_activation"):
            if settings.get(key) is keras.activations.hard_sigmoid:
                settings[key] = keras2_hard_sigmoid


def upgraded(path: Path, config: Any, copy: Path) -> Path:
    for part in dictionaries(config):
        if part.get("class_name") == "Sequential" and isinstance(part.get("config"), list):
            part["config"] = {"layers": part["config"]}
        if "class_name" in part and isinstance(part.get("config"), dict):
            _upgrade_settings(part["class_name"], part["config"])
    if path.suffix == ".keras":
        _write_archive(path, config, copy)
    else:
        with require("h5py", "tensorflow").File(shutil.copyfile(path, copy), "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
    return copy


def dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        yield from dictionaries(part)


def _upgrade_settings(kind: str, settings: dict[str, Any]) -> None:
    unused = [key for kinds, keys in _UNUSED.items() if re.match(kinds, kind) for key in keys]
    for key, value in list(settings.items()):
        if key in unused or (key in _IDLE and value == _IDLE[key]):
            del settings[key]
        elif key.endswith("initializer") and isinstance(value, dict):
            value.get("config", {}).pop("dtype", None)
    if kind == "Sequential":
        _give_input_layer(settings["layers"])
    elif kind in ("Functional", "Model"):
        _renumber_calls(settings)
    elif kind != "InputLayer":
        settings.pop("batch_input_shape", None)


def _give_input_layer(layers: list[dict[str, Any]]) -> None:
    first = layers[0]["config"]
    if layers[0]["class_name"] != "InputLayer" and "batch_input_shape" in first:
        entry = {key: first[key] for key in ("batch_input_shape", "dtype") if key in first}
        layers.insert(0, {"class_name": "InputLayer", "config": entry})


def _renumber_calls(model: dict[str, Any]) -> None:
    """Keras 2 counted the building of a nested model as its call number 0."""

    def calls(part: Any, name: str) -> Iterator[list[Any]]:
        if isinstance(part, list) and len(part) >= 3 and part[0] == name:
            yield part
        elif isinstance(part, list | dict):
            for inner in part.values() if isinstance(part, dict) else part:
                yield from calls(inner, name)

    uses = [layer["inbound_nodes"] for layer in model["layers"]]
    for layer in model["layers"]:
        if layer["class_name"] in ("Sequential", "Functional", "Model"):
            inner, last = (list(calls(at, layer["name"])) for at in (uses, model["output_layers"]))
            if any(call[1] == len(layer["inbound_nodes"]) for call in inner + last):
                # Among the outputs, Keras 3 makes up for that itself, but for a Sequential.
                for call in inner + last if layer["class_name"] == "Sequential" else inner:
                    call[1] -= 1


def _module_of(kind: str) -> str:
    keras = require("keras", "tensorflow")
    homes = ("layers", "initializers", "regularizers", "constraints")
    return next((f"keras.{home}" for home in homes if hasattr(getattr(keras, home), kind)), "keras")


def _is_lone(axis: Any) -> bool:
    return isinstance(axis, list) and len(axis) == 1


def _write_archive(path: Path, config: Any, copy: Path) -> None:
    """With the names that Keras 3 looks for. It renames those of an .h5 file itself."""
    for part in dictionaries(config):
        settings = part.get("config")
        if "class_name" not in part or not isinstance(settings, dict):
            continue
        part["module"] = (part.get("module") or _module_of(part["class_name"])).removeprefix("tf_")
        if part["class_name"] == "InputLayer":
            settings["batch_shape"] = settings.pop("batch_input_shape", None)
        elif part["class_name"].endswith("Normalization") and _is_lone(settings.get("axis")):
            (settings["axis"],) = settings["axis"]
        elif part["class_name"] == "Functional":
            part["module"] = "keras.src.models.functional"
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        weights = io.BytesIO(old.read("model.weights.h5"))
        with require("h5py", "tensorflow").File(weights, "r+") as file:
            groups: list[str] = []
            file.visit(groups.append)
            for name in reversed([name for name in groups if name.endswith(_OLD_LAYERS)]):
                file.move(name, name.removesuffix(_OLD_LAYERS) + "layers")
        new.writestr("model.weights.h5", weights.getvalue())
        new.writestr("config.json", json.dumps(config))
        new.writestr("metadata.json", old.read("metadata.json"))

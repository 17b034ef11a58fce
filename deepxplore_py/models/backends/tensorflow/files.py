"""TensorFlow's files: .keras, .h5 and SavedModel."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.tensorflow.runtime import TensorFlowRuntime
from deepxplore_py.models.backends.tensorflow.sites import tf
from deepxplore_py.models.loading.live import runtime_of
from deepxplore_py.models.runtime import Runtime, Tracer, agree, reason
from deepxplore_py.models.spec import ModelSpec

_STOCK_MODULE = re.compile(
    r"builtins|(tf_)?keras|(tf_)?keras(\.src)?\.(activations|backend|constraints|dtype_policies|engine"
    r"|initializers|layers|models|ops|quantizers|regularizers)(\.\w+)*"
)
_CARRIES_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_OLD_LAYERS = "_layer_checkpoint_dependencies"


def load_keras(spec: ModelSpec, device: torch.device) -> Runtime:
    keras, path = require("keras", "tensorflow"), Path(spec.source)
    config, version = _read_config(path)
    if foreign := next(_foreign_parts(config), None):
        raise ModelError(
            f"It holds {foreign}, which would run code or read files as it loads. If you trust it, "
            "pass net.py:load, a function that returns keras.models.load_model(FILE, "
            "compile=False, safe_mode=False), with custom_objects if it has any."
        )
    try:
        with warnings.catch_warnings(action="ignore"), TemporaryDirectory() as folder:
            if path.suffix == ".keras" and version.startswith("2"):
                path = _upgraded(path, config, Path(folder) / path.name)
            model = keras.models.load_model(path, compile=False, safe_mode=True)
    except (TypeError, ValueError) as error:
        if not version.startswith("2"):
            raise
        raise ModelError(
            f"It was saved by Keras {version}, and Keras 3 cannot read it: {reason(error)}. "
            "Open it with that version, or with tf_keras (pip install tf-keras), "
            "call model.export('net'), and pass that folder."
        ) from error
    return runtime_of(model, device)


def _upgraded(path: Path, config: Any, copy: Path) -> Path:
    """A copy of a Keras 2 archive, with the names that Keras 3 looks for."""
    for part in _dictionaries(config):
        settings = part.get("config")
        if "class_name" not in part or not isinstance(settings, dict):
            continue
        part["module"] = (part.get("module") or "keras").removeprefix("tf_")
        shape = settings.pop("batch_input_shape", None)
        if part["class_name"] == "InputLayer":
            settings["batch_shape"] = shape
        elif part["class_name"] == "BatchNormalization" and isinstance(settings["axis"], list):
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
    return copy


def _read_config(path: Path) -> tuple[Any, str]:
    """A Keras file's architecture and Keras version, read in the way that Keras will."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            config.pop("compile_config", None)
            return config, json.loads(archive.read("metadata.json"))["keras_version"]
    with require("h5py", "tensorflow").File(path) as file:
        if "model_config" not in file.attrs:
            raise ModelError(
                "It holds weights only, not the network. Write a function that builds the "
                f"network, and pass net.py:build,weights={path}"
            )
        if zipfile.is_zipfile(path):
            raise ModelError("It is both an HDF5 file and a zip archive. Save the model again.")
        version = file.attrs.get("keras_version", "")
        text = version.decode() if isinstance(version, bytes) else str(version)
        return json.loads(file.attrs["model_config"]), text


def _foreign_parts(config: Any) -> Iterator[str]:
    """What in an architecture is more than Keras's own layers and their settings."""
    for part in _dictionaries(config):
        kind, module = part.get("class_name"), part.get("module") or "keras"
        if kind in _CARRIES_CODE or not _STOCK_MODULE.fullmatch(str(module)):
            yield f"a {kind}"
        elif isinstance(part.get("vocabulary"), str):
            yield "the path of a vocabulary"


def _dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        yield from _dictionaries(part)


def load_saved_model(spec: ModelSpec, device: torch.device) -> Runtime:
    loaded = tf.saved_model.load(spec.source)
    signatures = dict(loaded.signatures)
    if "serving_default" not in signatures and len(signatures) != 1:
        raise ModelError(
            f"It has no serving_default signature, only {list(signatures)}. Save it with "
            "model.export(FOLDER), or tf.saved_model.save(model, FOLDER, signatures=FUNCTION)."
        )
    return SavedModelRuntime(
        loaded, signatures.get("serving_default", next(iter(signatures.values())))
    )


class SavedModelRuntime(TensorFlowRuntime):
    """A signature is one opaque call. A frozen copy of its graph shows the operations in it."""

    shows_neurons = False

    def __init__(self, loaded: Any, signature: Any) -> None:
        inputs = signature.structured_input_signature[1]
        if len(inputs) != 1:
            raise ModelError(
                f"Its signature takes {len(inputs)} inputs. Export one that takes one."
            )
        ((key, self._tensor),) = inputs.items()
        self._signature, dtype = signature, self._tensor.dtype
        batch, *shape = self._tensor.shape.as_list() if self._tensor.shape.rank else [None]
        super().__init__(loaded, lambda x: signature(**{key: _cast(x, dtype)}), batch)
        self.shape = tuple(shape) or None
        self.expect(dtype.as_numpy_dtype)

    def tracer(self, x: Tensor) -> Tracer | None:
        if not self._tensor.dtype.is_floating:
            return None
        try:
            frozen = self._frozen()
            frozen.head = self.head
            frozen.fit(x)
            if agree(frozen.run(x), self.run(x)):
                return frozen.tracer(x)
        except Exception:
            pass  # Not every graph can be frozen; the signature still gives gradients.
        return super().tracer(x)

    def _frozen(self) -> TensorFlowRuntime:
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        function = convert_variables_to_constants_v2(self._signature, lower_control_flow=False)
        graph, names = function.graph.as_graph_def(), [output.name for output in function.outputs]

        for node in graph.node:  # A custom gradient cannot be imported; the plain one serves.
            node.attr.pop("_gradient_op_type", None)

        def call(x: Any) -> Any:
            inputs = {function.inputs[0].name: _cast(x, self._tensor.dtype)}
            outputs = tf.graph_util.import_graph_def(graph, inputs, names)
            return tf.nest.pack_sequence_as(self._signature.structured_outputs, outputs)

        return TensorFlowRuntime(self.network, call, self.batch)


def _cast(x: Any, dtype: Any) -> Any:
    return tf.cast(x, dtype) if dtype.is_floating else tf.saturate_cast(tf.round(x), dtype)

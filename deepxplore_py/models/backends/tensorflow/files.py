"""TensorFlow's files: .keras, .h5 and SavedModel."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.banners import without_banners
from deepxplore_py.models.backends.signatures import in_order
from deepxplore_py.models.backends.tensorflow import keras2
from deepxplore_py.models.backends.tensorflow.calls import cast, refuse_lookups
from deepxplore_py.models.backends.tensorflow.runtime import TensorFlowRuntime
from deepxplore_py.models.backends.tensorflow.sites import tf
from deepxplore_py.models.backends.tokens import may_be_tokens
from deepxplore_py.models.loading.live import runtime_of
from deepxplore_py.models.runtime import Runtime, Tracer, agree, reason
from deepxplore_py.models.spec import ModelSpec

_STOCK_MODULE = re.compile(
    r"builtins|(tf_)?keras|(tf_)?keras(\.src)?\.(activations|backend|constraints|dtype_policies|engine"
    r"|initializers|layers|models|ops|quantizers|regularizers)(\.\w+)*"
)
_CARRIES_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


@without_banners()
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
            if version.startswith("2"):
                path = keras2.upgraded(path, config, Path(folder) / path.name)
            model = keras.models.load_model(path, compile=False, safe_mode=True)
            if version.startswith("2"):
                keras2.restore_activations(model)
    except (TypeError, ValueError) as error:
        if not version.startswith("2"):
            raise
        raise ModelError(
            f"It was saved by Keras {version}, and Keras 3 cannot read it: {reason(error)}. "
            "Open it with that version, or with tf_keras (pip install tf-keras), "
            "call model.export('net'), and pass that folder."
        ) from error
    return runtime_of(model, device)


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
    for part in keras2.dictionaries(config):
        kind, module = part.get("class_name"), part.get("module") or "keras"
        if kind in _CARRIES_CODE or not _STOCK_MODULE.fullmatch(str(module)):
            yield f"a {kind}"
        elif isinstance(part.get("vocabulary"), str):
            yield "the path of a vocabulary"


@without_banners()
def load_saved_model(spec: ModelSpec, device: torch.device) -> Runtime:
    try:
        loaded = tf.saved_model.load(spec.source)
    except AttributeError:
        # Only Keras 2 can rebuild its optimisers. The serving graph in the same file needs none.
        from tensorflow.python.saved_model import load_v1_in_v2

        loaded = load_v1_in_v2.load(spec.source, tags=None)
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
        super().__init__(loaded, lambda x: in_order(signature(**{key: cast(x, dtype)})), batch)
        self.shape = tuple(shape) or None
        self.expect(dtype.as_numpy_dtype)
        if may_be_tokens(self.shape) and (frozen := self._frozen):
            refuse_lookups(frozen.call, self.batch, self.shape)

    def tracer(self, x: Tensor) -> Tracer | None:
        if not self._tensor.dtype.is_floating:
            return None
        if frozen := self._frozen:
            with suppress(Exception):  # The signature still gives gradients.
                frozen.head = self.head
                frozen.fit(x)
                if agree(frozen.run(x), self.run(x)):
                    return frozen.tracer(x)
        return super().tracer(x)

    @cached_property
    def _frozen(self) -> TensorFlowRuntime | None:
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        try:
            function = convert_variables_to_constants_v2(self._signature, lower_control_flow=False)
        except Exception:  # Not every graph can be frozen.
            return None
        graph, names = function.graph.as_graph_def(), [output.name for output in function.outputs]

        for node in graph.node:  # A custom gradient cannot be imported; the plain one serves.
            node.attr.pop("_gradient_op_type", None)

        def call(x: Any) -> Any:
            inputs = {function.inputs[0].name: cast(x, self._tensor.dtype)}
            outputs = tf.graph_util.import_graph_def(graph, inputs, names)
            return in_order(tf.nest.pack_sequence_as(self._signature.structured_outputs, outputs))

        return TensorFlowRuntime(self.network, call, self.batch)

"""The forms in which a model can come, and how each is told from the others."""

import importlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

import torch

from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models.runtime import Runtime
from deepxplore_py.models.spec import ModelSpec

Test = Callable[[ModelSpec], bool]


@dataclass(frozen=True)
class Form:
    name: str
    matches: Test
    loader: str
    """`module:function` under `models`, imported on use so that no unused framework loads."""
    runs_code: bool = True
    options: tuple[str, ...] = ()
    """What it takes beyond the options of all forms."""

    def load(self, spec: ModelSpec, device: torch.device) -> Runtime:
        special = {option for form in FORMS for option in form.options}
        if wrong := special.intersection(spec.options).difference(self.options):
            raise UsageError(f"{min(wrong)}= does not apply to {self.name}. Drop it.")
        module, function = self.loader.split(":")
        return getattr(importlib.import_module(f"deepxplore_py.models.{module}"), function)(
            spec, device
        )


def _suffix(*suffixes: str) -> Test:
    return lambda spec: bool(
        spec.path and spec.path.suffix.lower() in suffixes and not spec.path.is_dir()
    )


def _folder_with(name: str) -> Test:
    return lambda spec: bool(spec.path and (spec.path / name).exists())


def _archive_with(name: str) -> Test:
    def test(spec: ModelSpec) -> bool:
        try:
            with zipfile.ZipFile(spec.source) as archive:
                return any(member.endswith(f"/{name}") for member in archive.namelist())
        except (OSError, zipfile.BadZipFile):
            return False

    return test


def _is_hub(spec: ModelSpec) -> bool:
    named = isinstance(spec.source, str) and spec.source.startswith("hf:")
    return named or _folder_with("preprocessor_config.json")(spec)


FORMS = (
    Form("a Hugging Face model", _is_hub, "backends.huggingface:load"),
    Form(
        "a Python model", lambda spec: spec.path is None, "loading.live:load", options=("weights",)
    ),
    Form(
        "a SavedModel", _folder_with("saved_model.pb"), "backends.tensorflow.files:load_saved_model"
    ),
    Form(
        "a Keras file",
        _suffix(".keras", ".h5", ".hdf5"),
        "backends.tensorflow.files:load_keras",
        runs_code=False,
    ),
    Form("an ONNX file", _suffix(".onnx"), "backends.onnx.runtime:load", runs_code=False),
    Form(
        "a TFLite file",
        _suffix(".tflite", ".lite"),
        "backends.tflite.runtime:load",
        runs_code=False,
    ),
    Form("an OpenVINO model", _suffix(".xml"), "backends.openvino:load", runs_code=False),
    Form(
        "a once-for-all model",
        _suffix(".oat"),
        "backends.torch.files:load_once_for_all",
        runs_code=False,
        options=("lam", "width"),
    ),
    Form(
        "an exported program", _archive_with("archive_format"), "backends.torch.files:load_exported"
    ),
    Form("a TorchScript file", _archive_with("constants.pkl"), "backends.torch.files:load_script"),
    Form(
        "a checkpoint",
        _suffix(".pt", ".pth", ".th", ".ckpt", ".tar", ".bin", ".safetensors"),
        "backends.torch.files:refuse_checkpoint",
    ),
)


def form_of(spec: ModelSpec) -> Form:
    for path in filter(None, (spec.path, spec.weights, spec.scaler)):
        if not path.exists():
            raise ModelError(f"{path} does not exist. Check the path.")
        if not path.is_dir() and not (path.is_file() and path.stat().st_size):
            raise ModelError(f"{path} is empty. Save or download it again.")
    if form := next((form for form in FORMS if form.matches(spec)), None):
        return form
    if _suffix(".py")(spec):
        raise ModelError(f"Name the function that builds the model: {spec.source}:build")
    if _suffix(".pkl", ".pickle", ".joblib")(spec):
        raise ModelError(
            "It is a pickle, which runs code as it loads. If you trust it, pass net.py:load, "
            "a function that loads it and returns the model."
        )
    raise ModelError(
        "It is damaged, or not a model. Give a .pt2, TorchScript, .keras, .h5, .onnx, .tflite or "
        ".xml file, a SavedModel folder, file.py:factory or hf:NAME."
    )


def runs_code(model: str | ModelSpec) -> bool:
    """Whether loading a MODEL could run code that it names. Nothing is loaded to find out."""
    spec = (ModelSpec.parse(model) if isinstance(model, str) else model).resolved()
    own = next((form.runs_code for form in FORMS if form.matches(spec)), True)
    return own or spec.decoder_code is not None

"""Image models from the Hugging Face Hub or a saved folder, with their own preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.processors import is_understood, model_inputs, read_processor
from deepxplore_py.models.backends.torch.runtime import TorchRuntime
from deepxplore_py.models.runtime import Runtime, reason
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.spaces import Space

_TASKS = {
    "single_label_classification": "classify",
    "multi_label_classification": "multilabel",
    "regression": "regress",
    "ObjectDetection": "detect",
    "SemanticSegmentation": "segment",
}
_UNREAD = "does more than resize, crop and normalise"


class Classifier(nn.Module):
    """From pixel values to the logits, with their boxes if it has any, or to an embedding."""

    def __init__(self, model: nn.Module, processor: Any, output: str) -> None:
        super().__init__()
        self.model, self.processor, self.output = model, processor, output

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        inputs = model_inputs(self.processor, x)
        model: Any = self.model
        if hasattr(model, "get_image_features"):  # It has a tower for text as well.
            return model.get_image_features(**inputs).pooler_output
        result = model(**inputs)
        if self.output == "pred_boxes":
            return {key: result[key] for key in ("logits", "pred_boxes")}
        return result.last_hidden_state[:, 0] if self.output == "cls" else result[self.output]


class HubRuntime(TorchRuntime):
    module: Classifier
    understood = True

    def bind(self, space: Space) -> None:
        if "size" not in space.model_options:
            raise ModelError(f"It takes images, not {space}.")
        if self.understood:
            self.preprocess = read_processor(self.module.processor, *space.shape[1:])

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        result = self.call(x, self._format)
        return result if isinstance(result, dict) else {self.module.output: result}


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    transformers, name = require("transformers", "hf"), spec.source.removeprefix("hf:")
    config = _fetch(transformers.AutoConfig, name)
    kind, output = _kind(transformers, config)
    processor = _fetch(transformers.AutoImageProcessor, name)
    model, report = _fetch(kind, name, dtype=torch.float32, output_loading_info=True)
    missing = {key for key in report["missing_keys"] if not key.endswith("mask_token")}
    if output == "pooler_output" and any(key.startswith("pooler.") for key in missing):
        # It was trained without a pooler, and its class token is the embedding.
        missing, output = {key for key in missing if not key.startswith("pooler.")}, "cls"
    if missing:
        raise ModelError(
            f"It has no weights for {min(missing)}, so its answers would be random. "
            "Choose a model that was trained with that part."
        )
    runtime = HubRuntime(Classifier(model, processor, output), device)
    runtime.name += f", transformers {transformers.__version__}"
    runtime.task = "embed"
    if output in ("logits", "pred_boxes"):
        purpose = kind.__name__.partition("For")[2]
        runtime.task = _TASKS.get(purpose) or _TASKS.get(getattr(config, "problem_type", ""))
        runtime.class_names = _class_names(config)
    runtime.understood = is_understood(processor)
    if not runtime.understood and not (spec.like or (spec.size and spec.mean and spec.std)):
        raise ModelError(
            f"Its {type(processor).__name__} {_UNREAD}. "
            "State its preprocessing with size=, mean= and std=."
        )
    return runtime


def imitate(runtime: Runtime, like: str, space: Space) -> None:
    """Give another form of a model the preprocessing and the class names that it has here."""
    transformers, name = require("transformers", "hf"), like.removeprefix("hf:")
    config = _fetch(transformers.AutoConfig, name)
    processor = _fetch(transformers.AutoImageProcessor, name)
    if not is_understood(processor):
        raise ModelError(
            f"The {type(processor).__name__} of {like} {_UNREAD}. Drop like=, and state the "
            "preprocessing with size=, crop=, mean= and std=."
        )
    own, theirs = runtime.preprocess, read_processor(processor, *space.shape[1:])
    if own.range != 1 and not isinstance(runtime, HubRuntime):  # Bytes hold no normalised values.
        theirs = replace(theirs, range=own.range, mean=own.mean, std=own.std)
    runtime.preprocess = replace(theirs, layout=own.layout, dtype=own.dtype)
    runtime.class_names = runtime.class_names or _class_names(config)


def _kind(transformers: Any, config: Any) -> tuple[Any, str]:
    """The class that loads it, and the output to test."""
    name = (config.architectures or ["AutoModelForImageClassification"])[0]
    kind = getattr(transformers, name, None)
    if "ForImageClassification" in name:
        return kind or transformers.AutoModelForImageClassification, "logits"
    if kind and name.endswith("ForSemanticSegmentation"):
        return kind, "logits"
    if kind and name.endswith("ForObjectDetection") and not hasattr(config, "text_config"):
        return kind, "pred_boxes"
    takes_images = getattr(kind, "main_input_name", None) == "pixel_values"
    if name.endswith("Model") and hasattr(kind, "get_image_features"):
        return kind, "image_embeds"
    if name.endswith("ModelWithProjection") and takes_images:
        return kind, "image_embeds"
    if name.endswith("Model") and takes_images:
        return kind, "pooler_output"
    text = ", and takes token ids" if getattr(kind, "main_input_name", None) == "input_ids" else ""
    raise ModelError(
        f"It is a {name}{text}. hf: takes models that classify, score, embed or segment an image, "
        "or detect objects in it. For another task, pass net.py:build, a function that returns a "
        "module with the output to test."
    )


def _class_names(config: Any) -> tuple[str, ...]:
    """Those that transformers makes up for a model without any are no names."""
    labels = sorted((getattr(config, "id2label", None) or {}).items())
    made_up = all(label == f"LABEL_{number}" for number, label in labels)
    return () if made_up else tuple(label for _, label in labels)


def _fetch(kind: Any, name: str, **options: Any) -> Any:
    try:
        with _quiet(require("transformers", "hf").logging):
            return kind.from_pretrained(name, trust_remote_code=False, **options)
    except OSError as error:
        raise ModelError(
            f"The files of {name} cannot be read: {reason(error)}. "
            "Check the name and your connection, or pass a folder that save_pretrained wrote."
        ) from error
    except ValueError as error:
        raise ModelError(
            f"transformers cannot build {name} without code of its own: {reason(error)}. "
            "If you trust it, pass net.py:build, a function that loads it."
        ) from error


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

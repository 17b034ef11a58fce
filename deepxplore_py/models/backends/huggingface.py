"""Image classifiers from the Hugging Face Hub or a saved folder, with their own preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.torch.runtime import TorchRuntime
from deepxplore_py.models.runtime import Runtime, reason
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.spaces import LEVELS, Preprocess, units


class Classifier(nn.Module):
    """From pixel values to logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(pixel_values=x).logits


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    transformers, name = require("transformers", "hf"), spec.source.removeprefix("hf:")
    try:
        with _quiet(transformers.logging):
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
            model, report = transformers.AutoModelForImageClassification.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
    except (OSError, ValueError) as error:
        raise ModelError(
            f"It cannot be loaded as an image classifier: {reason(error)}. "
            "Check the name and your connection, or pass a folder that save_pretrained wrote."
        ) from error
    if missing := report["missing_keys"]:
        raise ModelError(
            f"It has no weights for {min(missing)}, so its answers would be random. "
            "Choose a model that was trained as a classifier."
        )
    runtime = TorchRuntime(Classifier(model), device)
    runtime.name += f", transformers {transformers.__version__}"
    runtime.class_names = tuple(label for _, label in sorted(model.config.id2label.items()))
    runtime.preprocess = read_processor(processor)
    if spec.size is None and not matches_processor(runtime.preprocess, processor):
        raise ModelError(
            f"Its {type(processor).__name__} does more than resize, crop and normalise. "
            "State its preprocessing with size=, mean=, std= and channels=."
        )
    return runtime


def read_processor(processor: Any) -> Preprocess:
    """The same steps in torch, so that gradients pass through them."""

    def setting(key: str, default: Any = None) -> Any:
        return getattr(processor, key, default)

    def sides(size: Any) -> Any:
        return size.get("shortest_edge") or (size.get("height"), size.get("width"))

    size = sides(processor.size) if setting("do_resize") else None
    crop = sides(processor.crop_size) if setting("do_center_crop") else None
    if setting("crop_pct") and isinstance(size, int) and not crop:  # The rule of ConvNeXt.
        size, crop = (int(size / processor.crop_pct) if size < 384 else (size, size)), (size, size)
    preprocess = Preprocess(
        size=size,
        crop=crop,
        resample="bicubic" if setting("resample") == Image.Resampling.BICUBIC else "bilinear",
        channels="bgr" if setting("do_flip_channel_order") else None,
        range=round(LEVELS * (processor.rescale_factor if setting("do_rescale") else 1), 9),
    )
    if not setting("do_normalize"):
        return preprocess
    mean, std = (tuple(np.ravel(setting(key)).tolist()) for key in ("image_mean", "image_std"))
    return replace(preprocess, mean=mean, std=std)


def matches_processor(preprocess: Preprocess, processor: Any) -> bool:
    """Whether both treat a test card alike, but for the processor's rounding to 8 bits."""
    blocks = np.random.default_rng(0).integers(0, 256, (24, 30, 3), dtype=np.uint8)
    card = Image.fromarray(blocks).resize((300, 240), Image.Resampling.BILINEAR)
    card = card.convert("L") if len(preprocess.mean) == 1 and preprocess.mean != (0,) else card
    theirs = processor(card, return_tensors="pt")["pixel_values"]
    ours = preprocess(units(torch.tensor(np.atleast_3d(np.array(card))).permute(2, 0, 1)[None]))
    level = preprocess.range / LEVELS / min(preprocess.std)
    return ours.shape == theirs.shape and bool((ours - theirs).abs().max() < 2 * level)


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

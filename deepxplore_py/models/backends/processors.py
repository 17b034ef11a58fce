"""The steps of a Hugging Face image processor, redone in torch so that gradients pass through."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from deepxplore_py.spaces import LEVELS, Preprocess, units

_FILTERS = {Image.Resampling.NEAREST: "nearest", Image.Resampling.BICUBIC: "bicubic"}
_CARD = (240, 300)


def read_processor(processor: Any, height: int, width: int) -> Preprocess:
    """For images of this size."""

    def setting(key: str, default: Any = None) -> Any:
        return getattr(processor, key, default)

    scale = round(LEVELS * (processor.rescale_factor if setting("do_rescale") else 1), 9)
    mean, std = np.zeros(1), np.ones(1)
    if setting("do_normalize"):
        mean, std = np.ravel(processor.image_mean), np.ravel(processor.image_std)
    if setting("rescale_offset") and setting("do_rescale"):  # These two are EfficientNet's.
        mean = mean + 1
    if setting("include_top"):
        std = std * np.ravel(processor.image_std)
    size, crop = _geometry(processor, height, width)
    return Preprocess(
        size=size,
        crop=crop,
        resample=_FILTERS.get(setting("resample"), "bilinear"),
        channels="bgr" if setting("do_flip_channel_order") else None,
        range=scale,
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
    )


def _geometry(processor: Any, height: int, width: int) -> tuple[Any, Any]:
    def sides(size: Any) -> Any:
        return size.get("shortest_edge") or (size.get("height"), size.get("width"))

    crop = sides(processor.crop_size) if getattr(processor, "do_center_crop", None) else None
    if not getattr(processor, "do_resize", None):
        return None, crop
    if hasattr(processor, "max_num_patches"):  # SigLIP2 keeps the image's proportions.
        blank = processor(Image.new("RGB", (width, height)), return_tensors="pt")
        return tuple((blank["spatial_shapes"][0] * processor.patch_size).tolist()), None
    size, share = sides(processor.size), getattr(processor, "crop_pct", None)
    if type(processor).__name__.startswith("Levit") and isinstance(size, int):
        return int(256 / 224 * size), crop
    if share and crop:  # PoolFormer.
        grown = [int(side / share) for side in np.ravel(size)]
        return grown[0] if len(set(grown)) == 1 else tuple(grown), crop
    if share and isinstance(size, int):  # ConvNeXt.
        return int(size / share) if size < 384 else (size, size), (size, size)
    return size, crop


def model_inputs(processor: Any, x: Tensor) -> Mapping[str, Tensor]:
    """What the processor would pass for these preprocessed images."""
    if not hasattr(processor, "max_num_patches"):
        return {"pixel_values": x}
    side, most = processor.patch_size, processor.max_num_patches
    rows, columns = x.shape[2] // side, x.shape[3] // side
    patches = x.unflatten(3, (columns, side)).unflatten(2, (rows, side))
    patches = patches.permute(0, 2, 4, 3, 5, 1).reshape(len(x), rows * columns, -1)
    mask = torch.arange(most, device=x.device) < rows * columns
    return {
        "pixel_values": functional.pad(patches, (0, 0, 0, most - rows * columns)),
        "pixel_attention_mask": mask.int().expand(len(x), -1),
        "spatial_shapes": torch.tensor([rows, columns], device=x.device).expand(len(x), -1),
    }


def is_understood(processor: Any) -> bool:
    """Whether both treat a test card alike, but for the processor's rounding to 8 bits."""
    try:
        preprocess = read_processor(processor, *_CARD)
        blocks = np.random.default_rng(0).integers(0, 256, (24, 30, 3), dtype=np.uint8)
        card = Image.fromarray(blocks).resize(_CARD[::-1], Image.Resampling.BILINEAR)
        card = card.convert("L") if len(preprocess.mean) == 1 and preprocess.mean != (0,) else card
        theirs = processor(card, return_tensors="pt")["pixel_values"]
        x = units(torch.tensor(np.atleast_3d(np.array(card))).permute(2, 0, 1)[None])
        ours = model_inputs(processor, preprocess(x))["pixel_values"]
    except (AttributeError, KeyError, TypeError, ValueError):  # Its settings are of another kind.
        return False
    level = preprocess.range / LEVELS / min(preprocess.std)
    return ours.shape == theirs.shape and bool((ours - theirs).abs().max() < 2 * level)

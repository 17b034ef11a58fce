"""The usual ways to prepare a network's inputs, for trying on a model that does not fit."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.base import Model
from deepxplore_py.models.spec import format_options

_PLAIN = {"range": 1.0, "mean": (0.0,), "std": (1.0,)}
_ANY: list[dict[str, Any]] = [{"range": 1.0}, {"range": 255.0}, {"mean": (0.5,), "std": (0.5,)}]
_GRAY: list[dict[str, Any]] = [{"mean": (0.1307,), "std": (0.3081,)}]
_COLOUR: list[dict[str, Any]] = [
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616)},
    {"range": 255.0, "mean": (103.939, 116.779, 123.68), "channels": "bgr"},
]


def alternatives(model: Model, x: Tensor) -> Iterator[tuple[str, Model]]:
    """The model under other settings, the likeliest first, each with the options that give it."""
    if not isinstance(model, Adapter):
        return
    now = model.preprocess
    for text, changes in _for_images(model, x) if x.ndim == 4 else _for_features(x):
        if (preprocess := replace(now, **changes)) != now:
            other = copy.copy(model)
            other.preprocess = preprocess
            yield text, other


def _for_images(model: Adapter, x: Tensor) -> Iterator[tuple[str, dict[str, Any]]]:
    now = model.preprocess
    colour = now.channels != "gray" and (x.shape[1] == 3 or now.channels is not None)
    orders: list[dict[str, Any]] = [{}]
    if colour and x.shape[1] == 3:
        orders.append({"channels": "rgb" if now.channels == "bgr" else "bgr"})
        if now.shape:  # A flat input does not show in which order it was flattened.
            orders.append({"layout": "nhwc" if now.layout == "nchw" else "nchw"})
    yield from ((format_options(order), order) for order in orders[1:])
    for order in orders:
        for scaling in _ANY + (_COLOUR if colour else _GRAY):
            options = scaling | order
            stale = [
                key for key in _PLAIN if key not in options and getattr(now, key) != _PLAIN[key]
            ]
            without = f" and no {' or '.join(f'{key}=' for key in stale)}" if stale else ""
            yield format_options(options) + without, _PLAIN | options


def _for_features(x: Tensor) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "no scaler=, range=, mean= or std=", _PLAIN
    mean, std = x.mean(0), x.std(0)
    scaler = {"mean": tuple(mean.tolist()), "std": tuple(std.where(std > 0, 1).tolist())}
    yield "standardised features (scaler=FILE.npz, with its training mean and std)", _PLAIN | scaler

"""Find and record the neurons of a torch module by call site.

A function mode sees modules, functional calls and exported graphs alike, and pools each result
before an in-place operation can overwrite it.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepxplore_py.models.layers import SOFTMAXES, Call

_ACTIVATION = re.compile(
    "[cgs]?elu|(leaky_|p|r)?relu6?|glu|mish|silu|hardswish|threshold|softplus|softsign"
    "|(hard|log_?)?sigmoid|(hard)?tanh|(hard|soft|tanh)shrink"
)
_ACTIVATIONS = frozenset(filter(_ACTIVATION.fullmatch, dir(functional) + dir(torch._C._nn)))
_DENSE = frozenset({"linear", "matmul", "addmm"})


@lru_cache(maxsize=4096)
def _name(function: Callable[..., Any]) -> str:
    """One name for F.relu, Tensor.relu_ and aten.relu.default."""
    name = getattr(function, "__name__", "").split(".")[0].strip("_")
    return name.removesuffix("_with_indices")


def _is_site(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    if name == "mean":  # Global average pooling, as people write it and as exporters lower it.
        axes = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
        return isinstance(axes, list | tuple) and sorted(a % 4 for a in axes) == [2, 3]
    return name in _ACTIVATIONS or name in SOFTMAXES or "_pool" in name


class Survey(TorchFunctionMode):
    """Keeps a copy of every call that may be a layer."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._channels_last = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        if name in _DENSE or name.startswith("conv"):
            self._channels_last = name in _DENSE
        if not _is_site(name, args, kwargs):
            return func(*args, **kwargs)
        before = _argument(args, kwargs)
        before = before.clone() if name in SOFTMAXES or name == "sigmoid" else before
        result = func(*args, **kwargs)
        axis = -1 if self._channels_last and name in _ACTIVATIONS else 1
        self.calls.append(Call(name, name, axis, before, _tensor(result).clone()))
        return result


class Recorder(TorchFunctionMode):
    """Pools the chosen calls, and keeps what goes into the head. Calls count as in a `Survey`."""

    def __init__(self, axes: Mapping[int, int], head: int | None) -> None:
        super().__init__()
        self._axes, self._head = axes, head
        self.count = 0
        self.pooled: list[Tensor] = []
        self.logits: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        if not _is_site(name, args, kwargs):
            return func(*args, **kwargs)
        if self.count == self._head:
            self.logits = _argument(args, kwargs).clone()
        result = func(*args, **kwargs)
        if self.count in self._axes:
            self.pooled += pool(_tensor(result), self._axes[self.count])
        self.count += 1
        return result


def pool(output: Tensor, axis: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """A layer's (N, channels) spatial means, and its (N, 1) least and greatest values."""
    if output.ndim == 1:
        output = output[:, None]
    values = output.float().movedim(axis, -1).reshape(len(output), -1, output.shape[axis])
    if values.requires_grad:
        values = values.clone()  # The model may yet overwrite what the backward pass needs.
    return values.mean(1), values.amin((1, 2))[:, None], values.amax((1, 2))[:, None]


def _argument(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor:
    return args[0] if args else kwargs["input"]


def _tensor(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Pooling may also return indices."""
    return result[0] if isinstance(result, tuple) else result

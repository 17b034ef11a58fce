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

    def __init__(self, axes: Mapping[int, int], head: int | None, quick: bool = False) -> None:
        super().__init__()
        self._axes, self._head, self._quick = axes, head, quick
        self.count = 0
        self.pooled: list[Tensor] = []
        self.logits: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        if not _is_site(name, args, kwargs):
            return func(*args, **kwargs)
        if self.count == self._head:
            self.logits = _argument(args, kwargs).clone()
        if self._quick and name == "max_pool2d":
            result = _quick_max_pool(func, args, kwargs)
        else:
            result = func(*args, **kwargs)
        if self.count in self._axes:
            self.pooled += pool(_tensor(result), self._axes[self.count])
        self.count += 1
        return result


def pool(output: Tensor, axis: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """A layer's (N, channels) spatial means, and its (N, 1) least and greatest values."""
    if output.ndim <= 2:
        values = output.float().reshape(len(output), -1).clone()
        return values, values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    values = output.float().movedim(axis, -1).flatten(1, -2)
    # The clone is for the backward pass, since the model may yet overwrite the output.
    return _Pool.apply(values.clone()) if torch.is_grad_enabled() else _Pool.forward(values)


class _Pool(torch.autograd.Function):
    """Pools (N, positions, channels), with a backward pass that avoids slow boolean masks."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return values.mean(1), values.amin((1, 2))[:, None], values.amax((1, 2))[:, None]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*inputs, *output[1:])

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Tensor:
        values, *bounds = ctx.saved_tensors
        result = slopes[0][:, None] / values.shape[1]
        for bound, slope, side in zip(bounds, slopes[1:], (1, -1), strict=True):
            reached = (values - bound[:, None]).sign_().sub_(side)  # 0 where it is not.
            share = slope[:, None] / reached.sum((1, 2), keepdim=True)
            result = reached.mul_(share).add_(result)
        return result


def _quick_max_pool(func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The same values as a 2x2 max-pool, whose CPU kernel is slow on few channels."""
    x = _argument(args, kwargs)
    given = dict(zip(("kernel_size", "stride", "padding", "dilation"), args[1:], strict=False))
    options = {"padding": 0, "dilation": 1, **given, **kwargs}
    sides = [
        options["kernel_size"],
        options.get("stride") or 2,
        options["padding"],
        options["dilation"],
    ]
    plain = all(side in (n, (n, n), [n, n]) for side, n in zip(sides, (2, 2, 0, 1), strict=True))
    even = x.is_floating_point() and x.ndim == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0
    if not plain or not even or "indices" in func.__name__:
        return func(*args, **kwargs)
    x = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(x[..., ::2], x[..., 1::2])


def _argument(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor:
    return args[0] if args else kwargs["input"]


def _tensor(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Pooling may also return indices."""
    return result[0] if isinstance(result, tuple) else result

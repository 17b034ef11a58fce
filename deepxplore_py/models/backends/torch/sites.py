"""Find and record the neurons of a torch module by call site.

A function mode sees modules, functional calls and exported graphs alike, and pools each result
before an in-place operation can overwrite it.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from deepxplore_py.models.backends.torch.kernels import KERNELS
from deepxplore_py.models.layers import SOFTMAXES, Call
from deepxplore_py.modes import without_cudnn

_ACTIVATION = re.compile(
    "[cgs]?elu|(leaky_|p|r)?relu6?|glu|mish|silu|hardswish|threshold|softplus|softsign"
    "|(hard|log_?)?sigmoid|(hard)?tanh|(hard|soft|tanh)shrink"
)
_ACTIVATIONS = frozenset(filter(_ACTIVATION.fullmatch, dir(functional) + dir(torch._C._nn)))
_DENSE = frozenset({"linear", "matmul", "addmm"})
_TURNS = frozenset({"permute", "transpose", "movedim", "moveaxis", "swapaxes"})
_RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})


@lru_cache(maxsize=4096)
def _name(function: Callable[..., Any]) -> str:
    """One name for F.relu, Tensor.relu_ and aten.relu.default."""
    name = getattr(function, "__name__", "").split(".")[0].strip("_")
    return name.removesuffix("_with_indices")


def _is_site(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    if name == "mean":  # Global average pooling, as people write it and as exporters lower it.
        return _mean_axes(args, kwargs) in ([2, 3], [1, 2])
    return name in _ACTIVATIONS or name in SOFTMAXES or "_pool" in name


def _mean_axes(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[int]:
    axes = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
    return sorted(axis % 4 for axis in axes) if isinstance(axes, list | tuple) else []


class Survey(TorchFunctionMode):
    """Keeps a copy of every call that may be a layer, and follows where the channels are."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._axes = WeakTensorKeyDictionary()
        self._usual = -1
        """Where the last convolution or dense layer had them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        is_site = _is_site(name, args, kwargs)
        before = _argument(args, kwargs) if is_site else None
        if before is not None and (name in SOFTMAXES or name == "sigmoid"):
            before = before.clone()
        result = func(*args, **kwargs)
        output = result[0] if is_site and isinstance(result, tuple) else result
        if not isinstance(output, Tensor):
            return result
        if output.ndim > 2 and (axis := self._channels(name, args, output)) is not None:
            self._axes[output] = axis
        if name in _DENSE or name.startswith("conv"):
            self._usual = -1 if name in _DENSE else 1
        if before is not None:
            axis = self._axes.get(output, self._usual if name in _ACTIVATIONS else 1)
            if name == "mean":
                axis = 1 if _mean_axes(args, kwargs) == [2, 3] else -1
                if axis == -1 and self._axes.get(before) != 3:
                    output = output[:0]  # A mean over channels and rows is no layer.
            self.calls.append(Call(name, name, axis, before, output.clone()))
        return result

    def _channels(self, name: str, args: Any, output: Tensor) -> int | None:
        if name in _DENSE:
            return output.ndim - 1
        if name.startswith("conv") or "_pool" in name:
            return 1
        for source in (a for a in args if isinstance(a, Tensor) and a in self._axes):
            axis = self._axes[source]
            if name in _TURNS:
                places = zip(output.shape, output.stride(), strict=True)
                own = (source.shape[axis], source.stride(axis))
                return next((i for i, place in enumerate(places) if i and place == own), None)
            if source.shape == output.shape:
                return axis
        return None


class Recorder(TorchFunctionMode):
    """Pools the chosen calls, and keeps what goes into the ending. Calls count as in a `Survey`."""

    def __init__(self, axes: Mapping[int, int], last: int | None, *, quick: bool) -> None:
        super().__init__()
        self._axes, self._last, self._quick = axes, last, quick
        self.count = 0
        self.pooled: list[Tensor] = []
        self.logits: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name(func), kwargs or {}
        is_site = _is_site(name, args, kwargs)
        if is_site and self.count == self._last:
            self.logits = _argument(args, kwargs).clone()
        result = (
            self._quickly(name, args, kwargs)
            if self._quick and "indices" not in func.__name__
            else None
        )
        if name in _RECURRENT and torch.is_grad_enabled():
            with without_cudnn():
                result = func(*args, **kwargs)
        result = func(*args, **kwargs) if result is None else result
        if not is_site:
            return result
        if self.count in self._axes:
            self.pooled += pool(_tensor(result), self._axes[self.count])
        self.count += 1
        return result

    def _quickly(self, name: str, args: Any, kwargs: Any) -> Tensor | None:
        return KERNELS[name](*args, **kwargs) if name in KERNELS else None


class Trial(Recorder):
    """Runs the quicker kernels, and notes what became of them."""

    def __init__(self) -> None:
        super().__init__({}, None, quick=True)
        self.used = False
        self._reshaped: list[tuple[Tensor, int]] = []

    def _quickly(self, name: str, args: Any, kwargs: Any) -> Tensor | None:
        result = super()._quickly(name, args, kwargs)
        self.used |= result is not None
        if name == "view" and result is not None:
            self._reshaped += [(side, side._version) for side in (args[0], result)]
        return result

    @property
    def lost_a_write(self) -> bool:
        """Whether either side of a view, which has become a copy, was changed in place."""
        return any(side._version != version for side, version in self._reshaped)


def pool(output: Tensor, axis: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """A layer's (N, channels) spatial means, and its (N, 1) least and greatest values."""
    if output.ndim <= 2:
        values = output.float().reshape(len(output), -1).clone()
        return values, values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    values = output.float().movedim(axis, -1).flatten(1, -2)
    if torch.is_grad_enabled():
        return _Pool.apply(values)[:3]
    return values.mean(1), values.amin((1, 2))[:, None], values.amax((1, 2))[:, None]


class _Pool(torch.autograd.Function):
    """Pools (N, positions, channels). It keeps only where the extremes are, since the model may
    yet overwrite the values."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor) -> tuple[Tensor, ...]:
        flat = values.flatten(1)
        places = torch.cat([_place(flat, least=True), _place(flat, least=False)], 1)
        return values.mean(1), flat.gather(1, places[:, :1]), flat.gather(1, places[:, 1:]), places

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, ...]) -> None:
        ctx.positions = inputs[0].shape[1]
        ctx.save_for_backward(output[3])

    @staticmethod
    def backward(ctx: Any, mean: Tensor, low: Tensor, high: Tensor, _: Tensor) -> Tensor:
        flat = (mean / ctx.positions).repeat(1, ctx.positions)
        flat.scatter_add_(1, ctx.saved_tensors[0], torch.cat([low, high], 1))
        return flat.unflatten(1, (ctx.positions, -1))


def _place(flat: Tensor, *, least: bool) -> Tensor:
    """Each row's argmin or argmax. Those are slow, so they see only a summary and one block."""
    extreme, find = (torch.amin, torch.argmin) if least else (torch.amax, torch.argmax)
    blocks = flat.unflatten(1, (-1, _side(flat.shape[1])))
    block = find(extreme(blocks, 2), 1, keepdim=True)
    return block * blocks.shape[2] + find(blocks.take_along_dim(block[..., None], 1), 2)


@lru_cache(maxsize=256)
def _side(length: int) -> int:
    """The least divisor that is at least the square root."""
    return length // max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)


def _argument(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor:
    return args[0] if args else kwargs["input"]


def _tensor(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Pooling may also return indices."""
    return result[0] if isinstance(result, tuple) else result

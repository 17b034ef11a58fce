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

from deepxplore_py.models.backends.torch.kernels import KERNELS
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

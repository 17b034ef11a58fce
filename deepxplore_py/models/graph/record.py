"""Lowers torch code by recording one real run, below autograd, vmap and TorchScript.

The record follows memory, not tensors, so views and in-place ops mean what they mean to torch.
Whatever lets the input's values reach Python or an op without a rule ends the record: a run that
branched on them would say nothing of other inputs.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from deepxplore_py.models.graph.aten import RULES, Call
from deepxplore_py.models.graph.devices import exact, exact_device
from deepxplore_py.models.graph.exits import BRANCHING, watching_exits
from deepxplore_py.models.graph.layer import LipschitzLayer, recording
from deepxplore_py.models.graph.ops import (
    Activation,
    Graph,
    Node,
    Opaque,
    Unsupported,
)
from deepxplore_py.models.graph.values import Positive, Value, concatenate

_FLOATS = (torch.float32, torch.float64)
_READ_ONLY_THE_SHAPE = {"empty_like", "zeros_like", "ones_like", "full_like"}
_READ_ONLY_THE_SHAPE |= {"new_empty", "new_zeros", "new_ones", "new_full"}

SOFTMAX = Activation("softmax", torch.nn.Identity(), (-math.inf, math.inf))
"""Only marks the place: a softmax must be last, where it changes no label and is dropped."""


def record(function: Callable[[Tensor], Tensor], x: Tensor) -> Graph:
    """The graph of a function from its run on a batch of one."""
    recorder, source = _Recorder(exact_device(x.device)), Node(None, (), x.numel())
    with torch.inference_mode(False), torch.no_grad():
        x = x.clone(memory_format=torch.contiguous_format)
        recorder.write(x, Value.of(source, x.shape, recorder.device))
        token = recording.set(recorder.call_layer)
        try:
            with watching_exits(recorder.follows, recorder.refuse), recorder:
                output = function(x)
        finally:
            recording.reset(token)
            # The model may have caught the first refusal, or TorchScript may have wrapped it.
            if recorder.refusal:
                raise Unsupported(recorder.refusal)
        if not recorder.follows(output):
            raise Unsupported("an output that is computed outside torch")
        return replace(recorder.read(output).graph(source), epsilon=recorder.epsilon)


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.epsilon = device, 0.0
        self.refusal: str | None = None
        self._memory: WeakKeyDictionary[Any, Value | Positive | None] = WeakKeyDictionary()
        """The flat value in each storage; None for by-products, such as a max-pool's indices."""
        self._scratch: WeakSet[Any] = WeakSet()
        """The storage of constants that this run has made. Any other may outlive it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch spends a second on importing its compiler.

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or reason
        raise Unsupported(reason)

    def follows(self, argument: Any) -> bool:
        if not isinstance(argument, Tensor):
            return False
        return torch.func.debug_unwrap(argument).untyped_storage() in self._memory

    def read(self, x: Tensor) -> Value:
        value = self._memory[x.untyped_storage()]
        if not isinstance(value, Value) or not _fills_memory(x, value.shape.numel()):
            raise Unsupported("the indices or raw bits of activations")
        return value.map(partial(_view, x))

    def write(self, x: Tensor, value: Value | Positive) -> None:
        if isinstance(value, Positive):
            if x.dtype != torch.bool or x.untyped_storage().nbytes() != x.numel():
                raise Unsupported("a comparison of activations in place")
            self._memory[x.untyped_storage()] = Positive(value.value.map(partial(_laid_out, x)))
            return
        if x.dtype not in _FLOATS:
            raise Unsupported(f"activations of type {x.dtype}")
        if not _fills_memory(x, x.numel()):
            raise Unsupported("an in-place change to part of a tensor")
        self._memory[x.untyped_storage()] = value.map(partial(_laid_out, x))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        leaves = pytree.tree_leaves((args, kwargs))
        if torch.Tag.nondeterministic_seeded in func.tags and name != "native_dropout":
            self.refuse(name)
        if not any(map(self.follows, leaves)) or _only_views(func):
            return self._constant(func, args, kwargs)
        rule = RULES.get(name.removesuffix("_"), _SOFTMAXES.get(name))
        if rule is None:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                self.refuse(BRANCHING if name == "_local_scalar_dense" else name)
            return result
        try:
            return self._apply(rule, func, args, kwargs)
        except Unsupported as error:
            self.refuse(str(error))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError):
            self.refuse(f"this form of {name}")

    def _constant(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Run an op that reads no activation."""
        name, result = func.overloadpacket.__name__, func(*args, **kwargs)
        if name == "native_dropout" and args[1] and args[2] is not False:
            self.refuse("active dropout")
        is_new = not (func.is_view or func._schema.is_mutable or name == "_unsafe_view")
        if is_new and isinstance(result, Tensor) and result.layout == torch.strided:
            self._scratch.add(result.untyped_storage())
            if "empty" in name and result.is_floating_point():
                result.fill_(math.nan)  # This shows any use of what was never written.
        return result

    def _apply(self, rule: Callable[..., Any], func: Any, args: Any, kwargs: Any) -> Any:
        target = kwargs.get("out", args[0]) if func._schema.is_mutable else None
        if not (
            target is None or self.follows(target) or target.untyped_storage() in self._scratch
        ):
            raise Unsupported("activations that are kept from one call to the next")
        # The operands are read first, because the op may overwrite one.
        is_choice = func.overloadpacket is torch.ops.aten.where
        read = partial(self._operand, is_choice=is_choice)
        operands, options = pytree.tree_map_only(Tensor, read, (args, kwargs))
        result = func(*args, **kwargs)
        first, *others = pytree.tree_leaves(result)
        value = rule(Call(func, first.shape, args), *operands, **options)
        if func is torch.ops.aten.copy_.default and not _fills_memory(first, first.numel()):
            self._write_part(first, args[1], value)
        else:
            self.write(first, value)
        self._memory.update({other.untyped_storage(): None for other in others})
        return result

    def _write_part(self, x: Tensor, source: Tensor, value: Value) -> None:
        """Copy into a slice, as circular padding does."""
        whole = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
        places = torch.arange(len(whole), device=self.device)
        same_memory = source.untyped_storage() is x.untyped_storage()
        if same_memory and torch.isin(_view(x, places), _view(source, places)).any():
            raise Unsupported("a copy between parts of a tensor that overlap")
        _view(x, places).copy_(torch.arange(x.numel()).view(x.shape) + len(whole))
        both = concatenate([self._operand(whole), value.reshape(-1)], torch.cat)
        self.write(whole, both.map(lambda part: part[places]))

    def _operand(self, x: Tensor, is_choice: bool = False) -> Any:
        if not self.follows(x):
            return exact(x).clone() if x.is_floating_point() else x.to(self.device)
        known = self._memory[x.untyped_storage()]
        if not isinstance(known, Positive):
            value = self.read(x)
            self.epsilon = max(self.epsilon, torch.finfo(x.dtype).eps)
            return value
        if not is_choice:
            raise Unsupported("a comparison of activations, other than to choose between pieces")
        return Positive(known.value.map(partial(_view, x)))

    def call_layer(self, layer: LipschitzLayer, x: Tensor) -> Tensor:
        token = recording.set(None)
        try:
            with _disable_current_modes():
                if not self.follows(x):
                    return layer(x)
                if len(x) != 1:
                    self.refuse(f"{type(layer).__name__} on several rows for one input")
                if any(part._forward_hooks or part._forward_pre_hooks for part in layer.modules()):
                    self.refuse(f"a hook on {type(layer).__name__}, which its bound leaves out")
                shape, twin = tuple(x.shape[1:]), copy.deepcopy(layer).to(self.device).double()
                y = layer(x.clone()).clone()
                self.write(
                    y, self._operand(x).then(Opaque(twin, shape, twin.lipschitz(shape)), y.shape)
                )
                return y
        finally:
            recording.reset(token)


def _view(x: Tensor, memory: Tensor) -> Tensor:
    """The elements of a flat table that lie where those of `x` lie in its storage."""
    return memory.as_strided(x.shape, x.stride(), x.storage_offset())


def _laid_out(x: Tensor, part: Tensor) -> Tensor:
    """The inverse of `_view`, for a tensor that fills its storage."""
    memory = part.new_empty(x.numel())
    _view(x, memory).copy_(part.reshape(x.shape))
    return memory


def _fills_memory(x: Tensor, elements: int) -> bool:
    return x.dtype in _FLOATS and x.untyped_storage().nbytes() == elements * x.element_size()


def _only_views(func: Any) -> bool:
    name = func.overloadpacket.__name__
    # Composite ops such as reshape are declared as views, but copy when they must.
    if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return False
    reshapes = name in ("_unsafe_view", "squeeze_", "unsqueeze_", "as_strided_", "t_", "transpose_")
    return func.is_view or reshapes or name in _READ_ONLY_THE_SHAPE


def _softmax(call: Call, x: Value, dim: int, _: bool) -> Value:
    """Of the first row. Others only fill a batch of fixed size: NaN shows any use of them."""
    first = x.map(lambda part: part.movedim(dim, -1).reshape(-1, x.shape[dim])[0])
    rows = x.scale.new_full((x.shape.numel() // x.shape[dim], 1), math.nan)
    rows[0] = 1
    moved = x.index.movedim(dim, -1).shape
    softmax = first.then(SOFTMAX, first.shape).affine(rows)
    return softmax.map(lambda part: part.reshape(moved).movedim(-1, dim))


_SOFTMAXES = dict.fromkeys(["_softmax", "_log_softmax"], _softmax)

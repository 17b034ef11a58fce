"""Lowers torch code by recording one real run, below autograd, vmap and TorchScript.

The record follows memory, not tensors, so views and in-place ops mean what they mean to torch.
Whatever lets the input's values reach Python or an op without a rule ends the record: a run that
branched on them would say nothing of other inputs.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from deepxplore_py.models.graph.aten import RULES, Call
from deepxplore_py.models.graph.layer import LipschitzLayer, recording
from deepxplore_py.models.graph.ops import Activation, Graph, Node, Opaque, Unsupported
from deepxplore_py.models.graph.values import Value

_FLOATS = (torch.float32, torch.float64)
_READ_ONLY_THE_SHAPE = {"empty_like", "zeros_like", "ones_like", "full_like"}
_READ_ONLY_THE_SHAPE |= {"new_empty", "new_zeros", "new_ones", "new_full"}
_LEAVE_TORCH = {"numpy", "tolist", "item", "data_ptr", "__array__", "__dlpack__", "__deepcopy__"}
_LEAVE_TORCH |= {"__float__", "__int__", "__bool__", "__repr__", "__format__"}
_READ_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_BRANCHING = "values that leave torch, as in control flow that depends on the input"


SOFTMAX = Activation("softmax", torch.nn.Identity(), (-math.inf, math.inf))
"""Only marks the place: a softmax must be last, where it changes no label and is dropped."""


def record(function: Callable[[Tensor], Tensor], x: Tensor) -> Graph:
    """The graph of a function from its run on a batch of one."""
    recorder, source = _Recorder(), Node(None, (), x.numel())
    with torch.inference_mode(False), torch.no_grad():
        x = x.clone(memory_format=torch.contiguous_format)
        recorder.write(x, Value.of(source, x.shape, x.device))
        token = recording.set(recorder.call_layer)
        try:
            with _Exits(recorder), recorder:
                output = function(x)
        finally:
            recording.reset(token)
            # The model may have caught the first refusal, or TorchScript may have wrapped it.
            if recorder.refusal:
                raise Unsupported(recorder.refusal)
        if not recorder.follows(output):
            raise Unsupported("an output that is computed outside torch")
        return recorder.read(output).graph(source)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.refusal: str | None = None
        self._memory: WeakKeyDictionary[Any, Value | None] = WeakKeyDictionary()
        """The flat value in each storage; None for by-products, such as a max-pool's indices."""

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
        if value is None or not _fills_memory(x, value.shape.numel()):
            raise Unsupported("the indices or raw bits of activations")
        return value.map(lambda part: part.as_strided(x.shape, x.stride(), x.storage_offset()))

    def write(self, x: Tensor, value: Value) -> None:
        if x.dtype not in _FLOATS:
            raise Unsupported(f"activations of type {x.dtype}")
        if not _fills_memory(x, x.numel()):
            raise Unsupported("an in-place change to part of a tensor")

        def lay_out(part: Tensor) -> Tensor:
            flat = part.new_empty(x.numel())
            flat.as_strided(x.shape, x.stride()).copy_(part.reshape(x.shape))
            return flat

        self._memory[x.untyped_storage()] = value.map(lay_out)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        leaves = pytree.tree_leaves((args, kwargs))
        if torch.Tag.nondeterministic_seeded in func.tags and name != "native_dropout":
            self.refuse(name)
        if not any(map(self.follows, leaves)) or _only_views(func):
            return func(*args, **kwargs)
        rule = RULES.get(name.removesuffix("_"), _SOFTMAXES.get(name))
        if rule is None:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                self.refuse(_BRANCHING if name == "_local_scalar_dense" else name)
            return result
        try:
            return self._apply(rule, func, args, kwargs)
        except Unsupported as error:
            self.refuse(str(error))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError):
            self.refuse(f"this form of {name}")

    def _apply(self, rule: Callable[..., Value], func: Any, args: Any, kwargs: Any) -> Any:
        # The operands are read first, because the op may overwrite one.
        operands, options = pytree.tree_map_only(Tensor, self._operand, (args, kwargs))
        result = func(*args, **kwargs)
        first, *others = pytree.tree_leaves(result)
        self.write(first, rule(Call(func, first.shape), *operands, **options))
        self._memory.update({other.untyped_storage(): None for other in others})
        return result

    def _operand(self, x: Tensor) -> Value | Tensor:
        if self.follows(x):
            return self.read(x)
        return x.to(torch.float64, copy=True) if x.is_floating_point() else x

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
                shape, twin = tuple(x.shape[1:]), copy.deepcopy(layer).double()
                y = layer(x.clone()).clone()
                self.write(
                    y, self.read(x).then(Opaque(twin, shape, twin.lipschitz(shape)), y.shape)
                )
                return y
        finally:
            recording.reset(token)


class _Exits(TorchFunctionMode):
    """Watches the ways out of torch that the dispatcher never sees."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        read = args[:1] if name in _LEAVE_TORCH else []
        if name in _READ_LISTS:
            given = (*args, *(kwargs or {}).values())
            read = pytree.tree_leaves([part for part in given if not isinstance(part, Tensor)])
        if any(map(self._recorder.follows, read)):
            self._recorder.refuse(_BRANCHING)
        return func(*args, **(kwargs or {}))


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

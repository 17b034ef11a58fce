"""A torch module, as the kernels that one real run of it calls.

The record is made below autograd and TorchScript, so it sees every form of module alike.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from deepxplore_py.errors import ModelError
from deepxplore_py.models.intermediates import (
    Integers,
    Intermediates,
    Kernel,
    Operation,
    Reader,
    operands,
)

Geometry = tuple[Any, Any, int]
"""A tensor's sizes, strides and offset in its memory."""


def intermediates(runtime: Any) -> Reader:
    return partial(_read, runtime)


def _read(runtime: Any, x: Tensor) -> Intermediates:
    module, batch = runtime.module, runtime.batch or 1
    x = x[:1].expand(batch, *x.shape[1:]).contiguous()
    recorder, fast = _Recorder(module, x), torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # It makes a whole block one kernel.
    try:
        with torch.no_grad(), torch.jit.optimized_execution(False), recorder.naming(), recorder:
            x = x.to(runtime.dtype, copy=True)
            if isinstance(module, fx.GraphModule):
                outputs = _Exported(module, recorder).run(x)
            else:
                outputs = module(x)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)
    recorder.result.batch = batch
    recorder.result.outputs = [recorder.read(y) for y in _tensors(outputs)]
    return recorder.result


@dataclass(frozen=True)
class _Slot:
    """Where a tensor stood among a kernel's arguments, and how to make it again."""

    device: torch.device
    integers: Integers | None
    written: bool

    def fill(self, value: Tensor) -> Tensor:
        value = value.to(self.device, copy=self.written)
        if self.integers and self.integers.scale:
            scale, zero = self.integers.scale, self.integers.zero
            return torch._make_per_tensor_quantized_tensor(value, scale, zero)
        return value


class _Recorder(TorchDispatchMode):
    def __init__(self, module: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.result = Intermediates(input=0)
        self.scopes: list[tuple[str, bool]] = []
        """The modules that are running, and whether each is a layer that holds no others."""
        # A wrapper of ours is no part of the names that the user knows.
        ours = type(module).__module__.startswith("deepxplore_py.models.backends")
        self._root = next(module.children()) if ours else module
        self._owners = {id(w): name.rpartition(".")[0] for name, w in self._root.named_parameters()}
        self._tensors: list[Tensor] = [x]  # Held, so that no id is used twice.
        self._keys, self._names = {id(x): 0}, {0: "input"}
        self._varying, self._unnamed = {0}, False
        self._writes: dict[int, list[tuple[int, Geometry]]] = defaultdict(list)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch spends a second on importing its compiler.

    @contextmanager
    def naming(self) -> Iterator[None]:
        def enter(name: str, module: nn.Module, _: Any) -> None:
            self.scopes.append((name, not any(True for _ in module.children())))

        def leave(module: nn.Module, _: Any, output: Any) -> None:
            (name, _), operations = self.scopes.pop(), self.result.operations
            key = self._keys.get(id(output), 0)
            # What a block computes last, outside its layers, goes by the name of the block.
            if operations and key in operations[-1].outputs and self._unnamed:
                operations[-1], self._names[key] = replace(operations[-1], name=name), name
                self._unnamed = False

        with ExitStack() as stack:
            for name, module in self._root.named_modules():
                if name and not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(partial(enter, name)))
                    stack.enter_context(module.register_forward_hook(leave))
            yield

    def read(self, x: Tensor) -> int:
        """The key of what a tensor holds now, which a write through another may have changed."""
        if id(x) not in self._keys:
            self.result.constants[self._add(x)] = _plain(x).detach()
            self._names[self._keys[id(x)]] = self._owners.get(id(x), "")
        seen = self._keys[id(x)]
        for written, where in self._writes.get(_memory(x), ()):
            if written > seen:
                size = x.untyped_storage().nbytes() // x.element_size()
                merge = partial(_overwritten, size, _geometry(x), where)
                name, inputs = self._names[written], (self._keys[id(x)], written)
                self._note(name, "copy", inputs, [x], lambda fixed, f=merge: partial(f, fixed))
        return self._keys[id(x)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, kind = kwargs or {}, func.overloadpacket.__name__
        leaves, tree = pytree.tree_flatten((args, kwargs))
        given = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        written = [
            x
            for argument in func._schema.arguments
            if argument.alias_info and argument.alias_info.is_write
            for x in _tensors(given.get(argument.name))
        ]
        inputs = tuple(self.read(x) for x in leaves if isinstance(x, Tensor))
        for key in inputs:  # A constant that is written to must keep what it held.
            if key in self.result.constants and any(self._tensors[key] is x for x in written):
                self.result.constants[key] = self.result.constants[key].clone()
        slots = [
            _Slot(x.device, _integers(x), any(x is w for w in written))
            if isinstance(x, Tensor)
            else x
            for x in leaves
        ]
        result = func(*args, **kwargs)
        if kind == "_local_scalar_dense" and inputs[0] in self._varying:
            raise ModelError("which layers it runs may depend on the values of its input")
        if outputs := _tensors(result):
            packed = any(isinstance(x, torch.ScriptObject) for x in leaves)
            bind = partial(_bind, func, slots, tree)
            self._note(self._name(inputs), kind, inputs, outputs, bind, packed)
            if torch.Tag.inplace_view not in func.tags:
                for x in written:
                    self._writes[_memory(x)].append((self._keys[id(x)], _geometry(x)))
        return result

    def _name(self, inputs: tuple[int, ...]) -> str:
        """Its module; or the owner of its weights; or the layer whose result it goes on from."""
        scope, is_layer = self.scopes[-1] if self.scopes else ("", False)
        owners = [self._names[key] for key in inputs if key not in self._varying]
        self._unnamed = not is_layer and not any(owners)
        if is_layer:
            return scope
        before = [self._names[key] for key in sorted(set(inputs) & self._varying, reverse=True)]
        return next(filter(None, owners + before), "")

    def _add(self, x: Tensor) -> int:
        key = self._keys[id(x)] = len(self._tensors)
        self._tensors.append(x)
        if integers := _integers(x):
            self.result.integers[key] = integers
        return key

    def _note(
        self,
        name: str,
        kind: str,
        inputs: tuple[int, ...],
        results: list[Tensor],
        bind: Any,
        packed: bool = False,
    ) -> None:
        outputs = tuple(self._add(y) for y in results)
        self._names.update(dict.fromkeys(outputs, name))
        if self._varying.intersection(inputs):
            self._varying.update(outputs)
        self.result.operations.append(
            Operation(
                name=name,
                kind=kind,
                inputs=inputs,
                outputs=outputs,
                bind=bind,
                hides_weights=packed,
            )
        )


class _Exported(fx.Interpreter):
    """Runs an exported program, whose nodes remember the modules that they came from."""

    def __init__(self, module: fx.GraphModule, recorder: _Recorder) -> None:
        super().__init__(module)
        self._recorder = recorder

    def run_node(self, node: fx.Node) -> Any:
        stack = list(node.meta.get("nn_module_stack", {}).values())
        path, kind = stack[-1] if stack else ("", "")
        self._recorder.scopes[:] = [(path, bool(path) and "torch.nn." in str(kind))]
        return super().run_node(node)


def _bind(func: Any, slots: list[Any], tree: Any, constants: Mapping[int, Tensor]) -> Kernel:
    def run(*values: Tensor) -> list[Tensor]:
        tensors = iter(operands(constants, values))
        leaves = [slot.fill(next(tensors)) if isinstance(slot, _Slot) else slot for slot in slots]
        args, kwargs = pytree.tree_unflatten(leaves, tree)
        return [_plain(y) for y in _tensors(func(*args, **kwargs))]

    return run


def _overwritten(
    size: int, own: Geometry, other: Geometry, constants: Mapping[int, Tensor], *values: Tensor
) -> list[Tensor]:
    old, new = operands(constants, values)
    memory = old.new_zeros(size)
    memory.as_strided(*own).copy_(old)
    memory.as_strided(*other).copy_(new)
    return [memory.as_strided(*own)]


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def _plain(x: Tensor) -> Tensor:
    return (x.int_repr() if x.is_quantized else x).cpu()


def _integers(x: Tensor) -> Integers | None:
    if not x.is_quantized:
        return None
    return Integers(8 * x.element_size(), x.q_scale(), x.q_zero_point())


def _memory(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def _geometry(x: Tensor) -> Geometry:
    return x.shape, x.stride(), int(x.storage_offset())

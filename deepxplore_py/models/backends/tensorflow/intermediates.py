"""A Keras model or a SavedModel, as the operations of its graph, each run eagerly."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.intermediates import Intermediates, Kernel, Operation, Reader, to_torch

tf = require("tensorflow", "tensorflow")

_COPIES = ("Identity", "IdentityN", "ReadVariableOp", "StopGradient")


def intermediates(runtime: Any) -> Reader:
    return partial(_read, runtime)


def _read(runtime: Any, x: Tensor) -> Intermediates:
    batch, layers = runtime.batch or 1, dict[str, str]()
    # A SavedModel's signature is one opaque call until it is frozen.
    inner = getattr(runtime, "_frozen", runtime)
    if inner is None:
        raise ModelError("its graph cannot be frozen")

    def call(inputs: Any) -> Any:
        with _naming(runtime.network, inputs.graph, layers):
            return inner.call(inputs)

    spec = tf.TensorSpec([batch, *x.shape[1:]], tf.float32)
    function = tf.function(call, autograph=False).get_concrete_function(spec)
    if any("While" in op.type for op in function.graph.get_operations()):
        # A loop reads its variables within, and frozen ones are among its operands.
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        function = convert_variables_to_constants_v2(function, lower_control_flow=False)
    result = Intermediates(input=function.inputs[0].name, batch=batch)
    for value, tensor in function.graph.captures:
        if tensor.dtype != tf.resource:
            result.constants[tensor.name] = to_torch(value.numpy())
    for variable in function.variables:
        for value, tensor in function.graph.captures:
            if value is variable.handle:
                result.constants[tensor.name] = to_torch(variable.numpy())
    copied: dict[str, str] = {}
    for op in function.graph.get_operations():
        outputs = [tensor for tensor in op.outputs if not _is_opaque(tensor)]
        keys = tuple(tensor.name for tensor in outputs)
        inputs = {tensor.name: copied.get(tensor.name, tensor.name) for tensor in _operands(op)}
        if op.type in _COPIES and not any(map(_is_opaque, op.inputs)):
            copied.update(zip(keys, (inputs[tensor.name] for tensor in op.inputs), strict=True))
        elif op.type == "Const" and outputs and outputs[0].dtype != tf.string:
            result.constants[keys[0]] = to_torch(tf.make_ndarray(op.get_attr("value")))
        elif op.type != "Placeholder" and outputs:
            scope = re.sub(r"^import/|(Stateful)?PartitionedCall(_\d+)?/", "", op.name)
            result.operations.append(
                Operation(
                    name=layers.get(op.name) or scope.rpartition("/")[0] or scope,
                    kind="While" if op.type == "TensorListStack" else op.type,
                    inputs=tuple(inputs.values()),
                    outputs=keys,
                    bind=partial(_bind, outputs, list(inputs), function),
                )
            )
    result.outputs = [copied.get(tensor.name, tensor.name) for tensor in function.outputs]
    return result


def _is_opaque(tensor: Any) -> bool:
    """A loop's list of tensors, or a variable's handle, has no value outside TensorFlow."""
    is_handle = tensor.dtype == tf.resource and tensor.op.type != "Placeholder"
    return bool(is_handle or tensor.dtype == tf.variant)


def _operands(op: Any) -> Iterator[Any]:
    """An operation's inputs. In place of an opaque one come those that it is made from."""
    for tensor in op.inputs:
        yield from _operands(tensor.op) if _is_opaque(tensor) else [tensor]


def _bind(
    outputs: list[Any], names: list[str], function: Any, constants: Mapping[int, Tensor]
) -> Kernel:
    """The function is held because it owns the graph, and the bodies of its loops."""
    fixed = {names[i]: _eager(value) for i, value in constants.items()}
    varying = [name for name in names if name not in fixed]
    kernels: dict[str, Callable[[Iterator[Any]], list[Any]]] = {}

    def compute(tensor: Any, known: dict[str, Any]) -> Any:
        if tensor.name not in known:
            op = tensor.op
            kernel = kernels.get(op.name) or kernels.setdefault(op.name, _kernel(op))
            results = kernel(compute(operand, known) for operand in op.inputs)
            known.update(zip((own.name for own in op.outputs), results, strict=True))
        return known[tensor.name]

    def run(*values: Tensor) -> list[Tensor]:
        known = fixed | dict(zip(varying, map(_eager, values), strict=True))
        return [to_torch(compute(tensor, known).numpy()) for tensor in outputs]

    return run


def _kernel(op: Any) -> Callable[[Iterator[Any]], list[Any]]:
    function = getattr(tf.raw_ops, op.type)
    wanted = inspect.signature(function).parameters
    settings = {key: op.get_attr(key) for key in op.node_def.attr if key in wanted}
    lengths = [_length(op, argument) for argument in op.op_def.input_arg]

    def run(flat: Iterator[Any]) -> list[Any]:
        given = (next(flat) if n is None else list(islice(flat, n)) for n in lengths)
        return tf.nest.flatten(function(**dict(zip(wanted, given, strict=False)), **settings))

    return run


def _length(op: Any, argument: Any) -> int | None:
    """How many tensors an argument holds, if it is a list."""
    if argument.number_attr:
        return int(op.get_attr(argument.number_attr))
    return len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else None


def _eager(value: Tensor) -> Any:
    if str(value.dtype) == "torch.bfloat16":  # NumPy has none of its own.
        return tf.cast(value.float().numpy(), tf.bfloat16)
    return tf.constant(value.numpy())


@contextmanager
def _naming(network: Any, graph: Any, names: dict[str, str]) -> Iterator[None]:
    """Note the innermost layer that makes each operation. Scopes would number the names anew."""

    def watched(layer: Any, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            first, output = len(graph.get_operations()), original(*args, **kwargs)
            for op in graph.get_operations()[first:]:
                names.setdefault(op.name, layer.name)
            return output

        return call

    flatten = getattr(network, "_flatten_layers", None)
    layers = flatten(include_self=False) if flatten else []
    before = [(layer, vars(layer).get("call")) for layer in layers]
    try:
        for layer, _ in before:
            vars(layer)["call"] = watched(layer, layer.call)
        yield
    finally:
        for layer, own in before:
            vars(layer).pop("call", None)
            vars(layer).update({"call": own} if own else {})

"""A Keras model or a SavedModel, as the operations of its graph, each run eagerly."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor

from deepxplore_py.errors import require
from deepxplore_py.models.intermediates import Intermediates, Kernel, Operation, Reader, to_torch

tf = require("tensorflow", "tensorflow")

_COPIES = ("Identity", "IdentityN", "ReadVariableOp", "StopGradient")


def intermediates(runtime: Any) -> Reader:
    return partial(_read, runtime)


def _read(runtime: Any, x: Tensor) -> Intermediates:
    batch, layers = runtime.batch or 1, dict[str, str]()
    if runtime.framework == "keras":

        def call(inputs: Any) -> Any:
            with _naming(runtime.network, inputs.graph, layers):
                return runtime.call(inputs)
    else:
        call = runtime.call
    spec = tf.TensorSpec([batch, *x.shape[1:]], tf.float32)
    function = tf.function(call, autograph=False).get_concrete_function(spec)
    if runtime.framework != "keras":  # A signature is one opaque call until it is frozen.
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
        inputs = tuple(copied.get(tensor.name, tensor.name) for tensor in op.inputs)
        outputs = tuple(tensor.name for tensor in op.outputs)
        if op.type in _COPIES:
            copied.update(zip(outputs, inputs, strict=True))
        elif op.type == "Const" and op.outputs[0].dtype != tf.string:
            result.constants[outputs[0]] = to_torch(tf.make_ndarray(op.get_attr("value")))
        elif op.type != "Placeholder" and outputs:
            scope = re.sub(r"(Stateful)?PartitionedCall(_\d+)?/", "", op.name)
            result.operations.append(
                Operation(
                    name=layers.get(op.name) or scope.rpartition("/")[0] or scope,
                    kind=op.type,
                    inputs=inputs,
                    outputs=outputs,
                    bind=partial(_bind, op, function),
                )
            )
    result.outputs = [copied.get(tensor.name, tensor.name) for tensor in function.outputs]
    return result


def _bind(op: Any, function: Any, constants: Mapping[int, Tensor]) -> Kernel:
    """The function is held because it owns the graph, and the bodies of its loops."""
    kernel, fixed = getattr(tf.raw_ops, op.type), {i: _eager(v) for i, v in constants.items()}
    wanted = inspect.signature(kernel).parameters
    settings = {key: op.get_attr(key) for key in op.node_def.attr if key in wanted}
    lengths = [_length(op, argument) for argument in op.op_def.input_arg]

    def run(*values: Tensor) -> list[Tensor]:
        rest = map(_eager, values)
        flat = (fixed[i] if i in fixed else next(rest) for i in range(len(op.inputs)))
        given = (next(flat) if n is None else list(islice(flat, n)) for n in lengths)
        results = kernel(**dict(zip(wanted, given, strict=False)), **settings)
        return [to_torch(result.numpy()) for result in tf.nest.flatten(results)]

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

    layers = network._flatten_layers(include_self=False)
    before = [(layer, vars(layer).get("call")) for layer in layers]
    try:
        for layer, _ in before:
            vars(layer)["call"] = watched(layer, layer.call)
        yield
    finally:
        for layer, own in before:
            vars(layer).pop("call", None)
            vars(layer).update({"call": own} if own else {})

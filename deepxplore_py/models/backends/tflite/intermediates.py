"""A TFLite file, with an interpreter for each operator."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.intermediates import (
    Integers,
    Intermediates,
    Kernel,
    Operation,
    Reader,
    single,
    to_torch,
)

schema = require("ai_edge_litert.schema_py_generated", "tflite")
litert = require("ai_edge_litert.interpreter", "tflite")
flatbuffers = require("flatbuffers", "tflite")

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_CALL_SUBGRAPHS = ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE")


def intermediates(runtime: Any) -> Reader:
    return partial(_read, runtime)


def _read(runtime: Any, x: Tensor) -> Intermediates:
    model = schema.ModelT.InitFromPackedBuf(runtime._content)
    graph = model.subgraphs[0]
    first = graph.tensors[graph.inputs[0]]
    result = Intermediates(input=None, batch=int(first.shape[0]))
    result.outputs = [int(index) for index in graph.outputs]
    for index, tensor in enumerate(graph.tensors):
        if integers := _integers(tensor):
            result.integers[index] = integers
        data = model.buffers[tensor.buffer].data
        if data is not None and len(data):
            if tensor.sparsity or _TYPES[tensor.type] == "int4":
                raise ModelError("its weights are stored sparsely, or two to a byte")
            array = np.frombuffer(data, _TYPES[tensor.type])
            result.constants[index] = to_torch(array.reshape(_shape(tensor)))
    start = int(graph.inputs[0])
    result.convert_input(start, np.dtype(_TYPES[first.type]), result.integers.get(start))
    inner = (tensor for other in model.subgraphs[1:] for tensor in other.tensors)
    is_narrow = any(_TYPES[tensor.type] in ("int8", "uint8", "float16") for tensor in inner)
    known = {start, *result.constants}
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        kind = _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]
        # The others are absent, or are a recurrent layer's state.
        inputs = tuple(dict.fromkeys(int(i) for i in operator.inputs if i in known))
        outputs = tuple(int(index) for index in operator.outputs)
        known.update(outputs)
        quantised = [index in result.integers for index in inputs]
        result.operations.append(
            Operation(
                name=(graph.tensors[outputs[0]].name or b"").decode(errors="replace") or kind,
                kind=kind,
                inputs=inputs,
                outputs=outputs,
                bind=partial(_bind, model, operator, inputs, kind in _CALL_SUBGRAPHS),
                hides_weights=kind in _CALL_SUBGRAPHS and is_narrow,
                rounds_input=any(quantised) and not quantised[0],
            )
        )
    return result


def _shape(tensor: Any) -> list[int]:
    return [] if tensor.shape is None else list(tensor.shape)


def _integers(tensor: Any) -> Integers | None:
    name, quantisation = _TYPES[tensor.type], tensor.quantization
    if "int" not in name or not quantisation or quantisation.scale is None:
        return None
    if not len(quantisation.scale):
        return None
    zero = 0 if quantisation.zeroPoint is None else int(quantisation.zeroPoint[0])
    return Integers(int(name.rpartition("int")[2]), single(quantisation.scale), zero)


def _bind(
    model: Any,
    operator: Any,
    keys: tuple[int, ...],
    calls_subgraphs: bool,
    constants: Mapping[int, Tensor],
) -> Kernel:
    varying = [key for i, key in enumerate(keys) if i not in constants]
    fixed = {keys[i]: value.numpy() for i, value in constants.items()}
    opened: list[Any] = []

    def run(*values: Tensor) -> list[Tensor]:
        arrays = [value.contiguous().numpy() for value in values]
        if not opened:  # Only now are the shapes known.
            feed = dict(zip(varying, arrays, strict=True))
            content, inputs, outputs = _alone(model, operator, feed, fixed, calls_subgraphs)
            large = sum(array.size for array in fixed.values()) > 2**15
            threads = torch.get_num_threads() if large else 1
            # XNNPACK cannot run an operator whose operands are all constant.
            kernels = "AUTO" if varying else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
            interpreter = litert.Interpreter(
                model_content=content,
                num_threads=threads,
                experimental_op_resolver_type=litert.OpResolverType[kernels],
            )
            interpreter.allocate_tensors()
            opened.extend([interpreter, inputs, outputs])
        interpreter, inputs, outputs = opened
        interpreter.reset_all_variables()
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [to_torch(interpreter.get_tensor(index)) for index in outputs]

    return run


def _alone(
    model: Any,
    operator: Any,
    feed: dict[int, np.ndarray],
    constants: dict[int, np.ndarray],
    calls_subgraphs: bool,
) -> tuple[bytes, list[int], list[int]]:
    """A file that holds one operator, and the indices of its inputs and outputs."""
    alone, graph, operator = schema.ModelT(), schema.SubGraphT(), copy.copy(operator)
    alone.version, alone.subgraphs, alone.buffers = model.version, [graph], [schema.BufferT()]
    if calls_subgraphs:
        alone.subgraphs += model.subgraphs[1:]
        alone.buffers, alone.operatorCodes = list(model.buffers), model.operatorCodes
    else:
        alone.operatorCodes, operator.opcodeIndex = [model.operatorCodes[operator.opcodeIndex]], 0
    graph.operators, graph.tensors = [operator], []
    places = {-1: -1}

    def place(key: int) -> int:
        if key not in places:
            tensor = copy.copy(model.subgraphs[0].tensors[key])
            tensor.buffer = 0
            if key in constants:
                tensor.buffer, tensor.shape = len(alone.buffers), list(constants[key].shape)
                alone.buffers.append(schema.BufferT())
                alone.buffers[-1].data = np.frombuffer(constants[key].tobytes(), np.uint8)
            elif key in feed:
                tensor.shape = list(feed[key].shape)
            places[key] = len(graph.tensors)
            graph.tensors.append(tensor)
        return places[key]

    for side in ("inputs", "outputs", "intermediates"):
        if getattr(operator, side) is not None:
            setattr(operator, side, [place(int(key)) for key in getattr(operator, side)])
    graph.inputs, graph.outputs = [places[key] for key in feed], operator.outputs
    builder = flatbuffers.Builder(1024)
    builder.Finish(alone.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output()), graph.inputs, graph.outputs

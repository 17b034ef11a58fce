"""An ONNX graph, with a session of onnxruntime for each node."""

from collections.abc import Iterator, Mapping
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

onnx, onnxruntime = require("onnx", "onnx"), require("onnxruntime", "onnx")

_ROUND_INPUT = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits", "QAttention")


def intermediates(runtime: Any) -> Reader:
    return partial(_read, runtime)


def _read(runtime: Any, x: Tensor) -> Intermediates:
    model = runtime.model
    if model.functions:
        model = require("onnx.inliner", "onnx").inline_local_functions(model)
    graph = model.graph
    result = Intermediates(input=None, batch=runtime.batch or 1)
    for tensor in graph.initializer:
        result.constants[tensor.name] = to_torch(onnx.numpy_helper.to_array(tensor))
    declared, *others = (tensor for tensor in graph.input if tensor.name not in result.constants)
    if others:
        raise ModelError("it takes several inputs")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    result.convert_input(declared.name, dtype, None)
    # A ZipMap only names the columns of its input.
    renamed = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "ZipMap"}
    result.outputs = [renamed.get(tensor.name, tensor.name) for tensor in graph.output]
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            array = onnx.numpy_helper.to_array(node.attribute[0].t)
            result.constants[node.output[0]] = to_torch(array)
        elif node.op_type != "ZipMap":
            inputs = tuple(dict.fromkeys(_reads(node)))
            result.operations.append(
                Operation(
                    name=node.name or node.output[0],
                    kind=node.op_type,
                    inputs=inputs,
                    outputs=tuple(filter(None, node.output)),
                    bind=partial(_bind, model, node, inputs),
                    rounds_input=node.op_type in _ROUND_INPUT,
                )
            )
    for node in graph.node:
        _read_quantisation(node, result)
    narrow = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
    result.integers |= {t.name: Integers(4) for t in graph.initializer if t.data_type in narrow}
    return result


def _reads(node: Any) -> Iterator[str]:
    """Its inputs, and what its branches or its loop take from around them."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {tensor.name for tensor in [*body.input, *body.initializer]}
        own |= {name for inner in body.node for name in inner.output}
        yield from (name for inner in body.node for name in _reads(inner) if name not in own)


def _read_quantisation(node: Any, result: Intermediates) -> None:
    """Quantised operators take each tensor with its scale and zero point right after it."""
    kind, names, constants = node.op_type, [*node.input, "", ""], result.constants

    def note(name: str, at: int) -> None:
        scale, zero = (constants.get(key) for key in names[at : at + 2])
        stored = constants.get(name, zero)
        if stored is not None and stored.is_floating_point():
            return
        bits = 8 if stored is None else 8 * stored.itemsize
        offset = 0.0 if not names[at + 1] else None if zero is None else single(zero)
        size = None if scale is None or offset is None else single(scale)
        result.integers.setdefault(name, Integers(bits, size, int(offset or 0)))

    if kind == "DynamicQuantizeLinear":
        result.integers[node.output[0]] = Integers(8)
    elif kind == "MatMulNBits":
        result.integers[names[1]] = Integers(4, packed=True)
    elif kind == "QuantizeLinear":
        note(node.output[0], 1)
    elif kind.startswith("Q") or kind == "DequantizeLinear":
        scales = [
            i
            for i, name in enumerate(names)
            if name in constants and constants[name].is_floating_point()
        ]
        for at in scales:
            if at and at - 2 not in scales:
                note(names[at - 1], at)
            else:  # A scale that follows no tensor is the result's.
                note(node.output[0], at)
        bias = {"QLinearConv": 8, "QGemm": 6}.get(kind)
        if bias and names[bias] in constants:
            result.integers[names[bias]] = Integers(32)
            if kind == "QGemm" and names[7]:
                note(node.output[0], 7)


def _bind(model: Any, node: Any, names: tuple[str, ...], constants: Mapping[int, Tensor]) -> Kernel:
    varying = [name for i, name in enumerate(names) if i not in constants]
    sessions: list[Any] = []

    def run(*values: Tensor) -> list[Tensor]:
        feed = {name: value.numpy() for name, value in zip(varying, values, strict=True)}
        if not sessions:  # Only now are the types known.
            fixed = {names[i]: value.numpy() for i, value in constants.items()}
            sessions.append(_session(model, node, feed, fixed))
        return [to_torch(array) for array in sessions[0].run(None, feed)]

    return run


def _session(
    model: Any, node: Any, feed: dict[str, np.ndarray], constants: dict[str, np.ndarray]
) -> Any:
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    alone = helper.make_model(
        helper.make_graph([node], "node", inputs, outputs, weights),
        opset_imports=model.opset_import,
        ir_version=max(model.ir_version, 4),
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # There are hundreds of sessions, each with its own.
    large = sum(array.size for array in constants.values()) > 2**15
    options.intra_op_num_threads = torch.get_num_threads() if large else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Some processors saturate within int8 products. That is no fault of the file's.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(
        alone.SerializeToString(), options, ["CPUExecutionProvider"]
    )

"""Builds, made with each framework's own converter and quantiser."""

import contextlib
import io
import logging
import warnings
from pathlib import Path

import numpy as np
import torch


def to_onnx(network, form: str, calibration: np.ndarray, path: Path) -> None:
    import onnx
    from onnxruntime import quantization as q
    from onnxruntime.transformers.float16 import convert_float_to_float16

    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        example, free = (torch.from_numpy(calibration[:2]),), {"x": {0: "batch"}}
        if form == "dynamo":
            batch = ({0: torch.export.Dim("batch")},)
            torch.onnx.export(network, example, dynamic_shapes=batch, verbose=False).save(path)
            return
        torch.onnx.export(
            network, example, path, input_names=["x"], dynamic_axes=free, dynamo=False
        )

    class Reader(q.CalibrationDataReader):
        def __init__(self) -> None:
            self.batches = iter(np.split(calibration, 10))

        def get_next(self):
            return next(({"x": batch} for batch in self.batches), None)

    def static(**settings) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            q.quantize_static(onnx.load(path), path, Reader(), **settings)

    unsigned = {"activation_type": q.QuantType.QUInt8}
    if form == "fp16":
        onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
    elif form == "dynamic":
        q.quantize_dynamic(onnx.load(path), path, weight_type=q.QuantType.QUInt8)
    elif form == "int8":
        static(per_channel=True, op_types_to_quantize=["Conv", "Gemm", "MatMul", "Relu", "Add"])
    elif form == "int8-operators":
        static(quant_format=q.QuantFormat.QOperator, **unsigned)
    elif form == "int8-percentile":
        static(calibrate_method=q.CalibrationMethod.Percentile, **unsigned)
    elif form == "int8-mixed":
        heavy = [n.name for n in onnx.load(path).graph.node if n.op_type in ("Conv", "MatMul")]
        static(nodes_to_quantize=heavy[1::2])


def narrow_range(path: Path, layer: str, factor: float) -> None:
    """Shrink the int8 range of an activation's output, as a bad calibration does."""
    import onnx

    model = onnx.load(path)
    (scale,) = (
        tensor
        for tensor in model.graph.initializer
        if dotted(tensor.name) == layer and tensor.name.endswith("Relu_output_0_scale")
    )
    narrow = onnx.numpy_helper.to_array(scale) * np.float32(factor)
    scale.CopyFrom(onnx.numpy_helper.from_array(np.asarray(narrow), scale.name))
    onnx.save(model, path)


def dotted(node: str) -> str:
    """The torch module of an exported node: /layer1/layer1.0/conv1/Conv is layer1.0.conv1."""
    scopes = node.strip("/").split("/")[:-1]
    kept = [s for s, after in zip(scopes, [*scopes[1:], ""]) if not after.startswith(f"{s}.")]  # noqa: B905
    return ".".join(kept)


def to_tflite(model, form: str, calibration: np.ndarray, path: Path) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if form.startswith("int"):
        converter.representative_dataset = lambda: ([row[None]] for row in calibration)
    if form == "int8-io":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    if form == "int8-per-tensor":  # With one scale for each tensor, as older converters had.
        converter._experimental_disable_per_channel = True
    if form == "int16":
        sixteen = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [sixteen]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        path.write_bytes(converter.convert())

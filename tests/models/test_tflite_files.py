"""TFLite files that are written op by op, since no converter writes them on demand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import load_models

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
flatbuffers = pytest.importorskip("flatbuffers")
OPS, TYPES = schema.BuiltinOperator, schema.TensorType

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=(12, 4)) / 2, RNG.normal(size=(3, 4)).astype("f")


def made(table, **fields):
    thing = getattr(schema, f"{table}T")()
    vars(thing).update(fields)
    return thing


def answers(folder, tensors, operators, rows=ROWS):
    """Tensors are (shape or array, fields), from the input to the output."""
    buffers, listed, codes, calls = [made("Buffer")], [], [], []
    for i, (value, fields) in enumerate(tensors):
        constant = isinstance(value, np.ndarray)
        buffers.append(made("Buffer", data=value.view("u1").ravel() if constant else None))
        shape = list(value.shape if constant else value)
        listed.append(made("Tensor", shape=shape, buffer=i + 1, name=f"t{i}", **fields))
    for i, (kind, inputs, outputs, options) in enumerate(operators):
        custom, code = (kind, OPS.CUSTOM) if isinstance(kind, str) else (None, kind)
        old = min(code, 127)
        codes.append(
            made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=old, customCode=custom)
        )
        calls.append(made("Operator", opcodeIndex=i, inputs=inputs, outputs=outputs))
        if options:
            calls[-1].builtinOptions = options
            calls[-1].builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
    graph = made("SubGraph", tensors=listed, inputs=[0], outputs=[len(listed) - 1], operators=calls)
    builder = flatbuffers.Builder()
    file = made("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder.Finish(file.Pack(builder), b"TFL3")
    (folder / "net.tflite").write_bytes(builder.Output())
    data = load_data(rows)
    (model,) = load_models([folder / "net.tflite"], data, task="regress")
    return model, model.predict(data.batch(slice(None)))


def test_a_fused_rnn_starts_afresh_for_each_input(tmp_path):
    tensors = [(part, {}) for part in [(1, 1, 4), WEIGHTS, np.eye(3, dtype="f"), np.zeros(3, "f")]]
    tensors += [((1, 3), {"isVariable": True}), ((1, 1, 3), {})]
    tanh = made("SequenceRNNOptions", fusedActivationFunction=schema.ActivationFunctionType.TANH)
    rnn = (OPS.UNIDIRECTIONAL_SEQUENCE_RNN, [0, 1, 2, 3, 4], [5], tanh)
    assert_allclose(answers(tmp_path, tensors, [rnn])[1], np.tanh(ROWS @ WEIGHTS.T), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_variables_start_afresh_for_each_input(tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.total = tf.Variable(tf.ones((1, 4)))
    add = tf.function(lambda x: module.total.assign_add(x) + 0.0)
    functions = [add.get_concrete_function(tf.TensorSpec((1, 4)))]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, module)
    (tmp_path / "net.tflite").write_bytes(converter.convert())
    data = load_data(ROWS)
    (model,) = load_models([tmp_path / "net.tflite"], data, task="regress")
    assert_allclose(model.predict(data.batch(slice(None))), 1 + ROWS, atol=1e-6)


@pytest.mark.parametrize("rows", [ROWS, ROWS[:, :3]], ids=["fitting seeds", "other seeds"])
@pytest.mark.parametrize("op", ["edgetpu-custom-op", "FlexErf", 999])
def test_a_missing_op_is_named(op, rows, tmp_path):
    with pytest.raises(ModelError, match=f"needs the op {op}, which"):
        answers(tmp_path, [((1, 4), {})] * 2, [(op, [0], [1], None)], rows)


def test_a_file_that_xnnpack_refuses_runs_without_it(tmp_path):
    def scaled(scale):
        grid = made("QuantizationParameters", scale=[scale], zeroPoint=[0])
        return {"type": TYPES.INT8, "quantization": grid}

    # XNNPACK takes no ratio of scales above 256.
    weights, rows = np.eye(4, dtype="i1"), np.sign(ROWS) * (abs(ROWS) > 0.3)
    tensors = [((1, 4), scaled(1.0)), (weights, scaled(1.0)), ((1, 4), scaled(1 / 512))]
    dense = (OPS.FULLY_CONNECTED, [0, 1, -1], [2], made("FullyConnectedOptions"))
    model, outputs = answers(tmp_path, tensors, [dense], rows)
    assert model.info.runtime.endswith("without XNNPACK")
    assert_allclose(outputs, rows.clip(-128 / 512, 127 / 512))

"""The conversion that gives an ONNX model its gradients, where it departs from onnx2fx."""

import numpy as np
import pytest
import torch

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytest.importorskip("onnx2fx")
from deepxplore_py.models.backends.onnx.conversion import to_torch  # noqa: E402


def parsed(body, opset=24):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]>'
        f"g (float[2, 3, 4, 3] x) => (float[A, B, C, D] y) {{ {body} }}"
    )


def padding(mode):
    edges, axes = "Constant<value_ints = [1, 2, 2, 0]>()", "Constant<value_ints = [-1, 1]>()"
    return parsed(f'e = {edges} a = {axes} y = Pad<mode = "{mode}">(x, e, "", a)')


@pytest.mark.parametrize(
    "model",
    [
        *map(padding, ("constant", "reflect", "edge", "wrap")),
        parsed("y = Pad<pads = [0, 0, 1, -1, 0, 1, 2, 0], value = 2.0>(x)", 10),
        parsed("y = Swish<alpha = 0.3>(x)"),
        parsed("y = Selu<alpha = 0.3>(x)"),
        parsed("y = HardSigmoid(x)"),
        parsed("s = Sigmoid(x) m = Mul(s, x) y = Mul(m, s)"),
        parsed(
            "o = Constant<value_float = 1.0>() c = Constant<value_float = -3.0>() a = Div(x, c) "
            "e = Erf(a) s = Add(o, e) g = Mul(c, s) h = Mul(x, c) y = Mul(g, h)"
        ),
        parsed("y = Clip<min = 0.0, max = 6.0>(x)", 10),
        parsed('m = Constant<value_float = 1.0>() y = Clip(x, "", m)'),
        parsed("s = Constant<value_floats = [0.1, -2.0, 3.0]>() y = PRelu(x, s)"),
    ],
    ids=lambda model: model.graph.node[-1].op_type,
)
def test_an_op_converts_to_what_onnxruntime_computes(model):
    x = torch.randn(2, 3, 4, 3) * 4
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"x": x.numpy()}
    )
    np.testing.assert_allclose(to_torch(model, "y")(x), expected, atol=1e-5)


@pytest.mark.parametrize("op", ["Shape", "Size"])
def test_shapes_are_made_where_the_input_is(op):
    model = parsed(f"s = {op}(x) y = Cast<to = 1>(s)")
    assert to_torch(model, "y")(torch.zeros(2, 3, 4, 3, device="meta")).is_meta

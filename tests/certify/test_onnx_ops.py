"""Every ONNX op, version, attribute value and optional input on the list, against onnxruntime."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from deepxplore_py.models.graph import Unsupported
from deepxplore_py.models.graph.record import record

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
from deepxplore_py.models.graph.translate import onnx as translation  # noqa: E402

helper, RULES, OPSETS = onnx.helper, translation.RULES, translation.OPSETS
IMAGE, LINE, ROWS = (1, 4, 7, 6), (1, 2, 9), (3, 3)
random = np.random.default_rng(0)
DERIVED = {
    "gate": helper.make_node("Sigmoid", ["x"], ["gate"]),
    "minus": helper.make_node("Neg", ["x"], ["minus"]),
    "above": helper.make_node("Greater", ["x", "minus"], ["above"]),
}


def w(*shape):
    return random.normal(size=shape).astype("f")


def f(values):
    return np.array(values, "f")


def i(values):
    return np.array(values, np.int64)


def case(*inputs, shape=IMAGE, outputs=1, **attributes):
    """Names are activations, and arrays are constants. With no name, "x" goes first."""
    named = any(isinstance(one, str) for one in inputs)
    return inputs if named else ("x", *inputs), shape, outputs, attributes


def windows(*inputs, **more):
    geometry = {"kernel_shape": [3, 2], "strides": [3, 2], **more}
    return [
        *(case(*inputs, auto_pad=way, **geometry) for way in ("VALID", "SAME_UPPER", "SAME_LOWER")),
        case(*inputs, auto_pad="SAME_UPPER", kernel_shape=[3, 2], **more),
        case(*inputs, auto_pad="SAME_LOWER", kernel_shape=[3, 2], **more),
        case(*inputs, auto_pad="NOTSET", pads=[2, 0, 1, 1], **geometry),
        case(*inputs, pads=[0, 1, 2, 0], dilations=[2, 1], **geometry),
    ]


POOLS = [
    *windows(),
    *windows(ceil_mode=0),
    case(kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    case(kernel_shape=[3, 3], strides=[3, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case(kernel_shape=[3], strides=[2], pads=[1, 0], shape=LINE),
]
REDUCTIONS = [
    case(),
    case(axes=[1, 3], keepdims=0),
    case(i([-1, 1]), keepdims=1),
    case(i([]), noop_with_empty_axes=1),
    case(i([]), noop_with_empty_axes=0),
]
SOFTMAXES = [case(shape=(1, 5)), case(axis=1, shape=(1, 5, 1, 1)), case(axis=-1, shape=(1, 1, 5))]
BINARY = [case(w(4, 1, 6)), case(w(6), "x"), case("x", "gate")]
SEVERAL = [case(w(*IMAGE)), case("x", "x"), case("x", "gate", "minus"), case()]
EDGES, SCALES, SIZES = i([0, 1, 2, 0, 0, 0, 1, 3]), f([1, 1, 1.7, 0.6]), i([1, 4, 3, 11])
RESIZING = RULES["Resize"].attributes

CASES = {
    "Cast": [case(to=1), case(to=11), case(to=1, saturate=1), case(to=1, round_mode="up")],
    "Reshape": [case(i([0, -1, 0])), *(case(i([7, -1]), allowzero=flag) for flag in (0, 1))],
    "Flatten": [case(), case(axis=0), case(axis=-1)],
    "Squeeze": [
        case(*inputs, shape=(1, 3, 1, 2, 1), **axes)
        for inputs, axes in (((), {}), ((), {"axes": [2]}), ((i([-1, -3]),), {}))
    ],
    "Unsqueeze": [case(axes=[0, 3]), case(i([-1, -3]))],
    "Transpose": [case(), case(perm=[0, 3, 1, 2])],
    "Slice": [
        case(starts=[1, -4], ends=[3, 99], axes=[1, 3]),
        case(i([0, 1]), i([1, -1])),
        case(i([-1, 1]), i([-99, 99]), i([3, -2]), i([-2, 3])),
    ],
    "Split": [
        case(axis=1, outputs=2),
        case(axis=2, split=[2, 5], outputs=2),
        case(i([1, 5]), axis=-1, outputs=2),
        case(axis=2, num_outputs=3, outputs=3),
    ],
    "Gather": [case(i([[2, -1], [0, 0]]), axis=2), case(i(0))],
    "GatherElements": [case(i([[2, -1], [0, 0], [1, 2]]), axis=1, shape=ROWS)],
    "GatherND": [
        case(i([[0, 1], [0, -1]])),
        *(case(i([[2], [0], [1]]), batch_dims=flag, shape=ROWS) for flag in (0, 1)),
    ],
    "Expand": [case(i([2, 3, 1, 1, 6]))],
    "Tile": [case(i([1, 2, 1, 3]))],
    "Pad": [
        *(case(pads=EDGES.tolist(), mode=mode) for mode in ("constant", "reflect", "edge")),
        *(case(EDGES, mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
        *(case(i([1, 2, 3, 0]), None, i([-1, 2]), mode=mode) for mode in ("constant", "wrap")),
        case(pads=EDGES.tolist(), value=3.0),
        case(EDGES * i([1, 1, -1, 1] * 2), f(5)),
    ],
    "DepthToSpace": [case(blocksize=2)]
    + [case(blocksize=2, mode=mode, shape=(1, 8, 2, 3)) for mode in ("DCR", "CRD")],
    "SpaceToDepth": [case(blocksize=2, shape=(1, 3, 4, 6))],
    "Concat": [case("x", "gate", "minus", axis=1), case(w(1, 4, 7, 2), "x", axis=3)],
    "Resize": [
        case(SCALES),
        case(SCALES, mode="linear"),
        case(f([]), f([1, 1, 1.1, 2]), mode="linear"),
        case(None, None, SIZES, keep_aspect_ratio_policy="stretch", extrapolation_value=0.0),
        case(None, f([2, 0.5]), axes=[3, 2], mode="linear"),
        case(None, f([1, 1, 2]), mode="linear", shape=LINE),
        *(case(f([]), f([1, 1, 2, 0.5]), nearest_mode=way) for way in RESIZING["nearest_mode"]),
        *(
            case(f([]), SCALES, mode=mode, coordinate_transformation_mode=way)
            for mode, way in product(RESIZING["mode"], RESIZING["coordinate_transformation_mode"])
        ),
        *(case(None, SCALES, mode="linear", antialias=flag) for flag in (0, 1)),
        *(
            case(f([]), f([]), SIZES, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=flag)
            for flag in (0, 1)
        ),
    ],
    "Upsample": [
        *(case(scales=[1.0, 1.0, 2.0, 1.5], mode=mode) for mode in ("nearest", "linear")),
        *(case(f([1, 1, 2, 1.5]), mode=mode) for mode in ("nearest", "linear")),
    ],
    "Conv": [
        *windows(w(3, 4, 3, 2), w(3)),
        case(w(6, 2, 2, 2), group=2),
        case(w(3, 2, 3), w(3), pads=[2, 1], strides=[2], dilations=[2], shape=LINE),
    ],
    "MaxPool": [*POOLS, case(kernel_shape=[2, 2], storage_order=0, outputs=2)],
    "AveragePool": [
        *POOLS,
        *((*rest, {**more, "count_include_pad": 1}) for *rest, more in POOLS),
        case(kernel_shape=[2, 2], count_include_pad=0),
    ],
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], (case(), case(shape=LINE))),
    **dict.fromkeys(["ReduceMean", "ReduceSum", "ReduceMax"], REDUCTIONS),
    "Gemm": [
        case(w(3, 2), shape=ROWS),
        case(w(3, 3), "x", "gate", shape=ROWS),
        *(
            case(w(3, 3), w(3), transA=a, transB=b, alpha=0.5, beta=-2.0, shape=ROWS)
            for a, b in product((0, 1), repeat=2)
        ),
    ],
    "MatMul": [case(w(6, 2)), case(w(3, 7), "x")],
    "Einsum": [
        case(w(4, 2), equation="nchw,cd->ndwh"),
        case(w(6, 2), "x", equation="wd,nchw->dch"),
    ],
    "BatchNormalization": [
        case(w(4), w(4), w(4), w(4) ** 2 + 0.1, **more)
        for more in ({}, {"epsilon": 0.5, "momentum": 0.1}, {"spatial": 1}, {"training_mode": 0})
    ],
    **dict.fromkeys(["Add", "Sub", "Mul"], BINARY),
    "Div": [case(w(4, 1, 6) ** 2 + 0.5)],
    **dict.fromkeys(["Sum", "Mean", "Max", "Min"], SEVERAL),
    **dict.fromkeys(["Greater", "Less"], (case(f(0)), case(f(0), "x"), case("x", "minus"))),
    "Where": [case("above", "x", "minus"), case("above", f(0), "x")],
    "Clip": [
        case(),
        case(min=-0.5, max=2.0),
        case(f(0), f(6)),
        case(None, f(1)),
        case(f(-1)),
    ],
    "PRelu": [case(w(4, 1, 1)), case(w(1)), case(w(3), shape=(1, 3, 2, 3))],
    **dict.fromkeys(["LeakyRelu", "Elu"], (case(), case(alpha=0.3), case(alpha=-2.0))),
    "Selu": [case(), case(alpha=0.5, gamma=2.0)],
    "Gelu": [case(), case(approximate="none"), case(approximate="tanh")],
    "HardSigmoid": [case(), case(alpha=-0.4, beta=0.1)],
    **dict.fromkeys(["Softmax", "LogSoftmax"], SOFTMAXES),
}


def build(op, opset, inputs, shape, outputs, attributes):
    names = [
        a if isinstance(a, str) else "" if a is None else f"c{n}" for n, a in enumerate(inputs)
    ]
    pairs = zip(inputs, names, strict=True)
    constants = [onnx.numpy_helper.from_array(a, n) for a, n in pairs if isinstance(a, np.ndarray)]
    nodes = [node for name, node in DERIVED.items() if name != "above" or name in names]
    results = [f"y{n}" for n in range(outputs)]
    nodes.append(helper.make_node(op, names, results, **attributes))
    if op in ("Greater", "Less"):
        nodes.append(helper.make_node("Where", ["y0", "x", "minus"], ["y"]))
    else:
        nodes.append(helper.make_node("Identity", [results[-(op == "Split")]], ["y"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, op, [x], [helper.make_empty_tensor_value_info("y")], constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def runtime(model):
    """As the product runs it, with all of onnxruntime's rewrites."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(["y"], {"x": x.numpy()})[0]


def versions(op):
    """The last opset of each version of an op, of those that this onnxruntime opens."""
    found = {}
    for opset in OPSETS:
        if opset <= onnx.defs.onnx_opset_version() and onnx.defs.has(op, opset):
            schema = onnx.defs.get_schema(op, opset)
            if not schema.deprecated and opens("Relu", opset, case()):
                found[schema.since_version] = opset
    return list(found.values())


def opens(op, opset, sample):
    """The model and its runtime, if this version of the op has the sample's form."""
    try:
        run = runtime(model := build(op, opset, *sample))
        run(torch.zeros(sample[1]))
    except Exception:
        return None
    return model, run


@pytest.mark.parametrize("op", RULES)
def test_each_op_on_the_list(op, assert_lowered, untested):
    samples, ran = CASES.get(op, [case()]), set()
    # Before opset 9 there is no Where, without which no comparison reaches a proof.
    opsets = [opset for opset in versions(op) if opset >= 9 or op not in ("Greater", "Less")]
    for opset, (number, sample) in product(opsets, enumerate(samples)):
        if opened := opens(op, opset, sample):
            (model, run), shape = opened, sample[1]
            assert_lowered(translation.as_written(model, "y", torch.zeros(shape)), run, shape)
            ran.add((opset, number))
    assert {opset for opset, _ in ran} == set(opsets)
    assert {number for _, number in ran} == set(range(len(samples)))
    assert untested(op, RULES[op]) == []


def test_a_value_that_is_listed_without_a_test_is_noticed(assert_lowered, untested):
    model, run = opens("Pad", 18, case(EDGES, mode="edge"))
    assert_lowered(translation.as_written(model, "y", torch.zeros(IMAGE)), run, IMAGE)
    assert {"mode=wrap", "value", "with and without input 3"} < set(untested("Pad", RULES["Pad"]))


def parsed(body, opset=18, functions=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1, "com.microsoft": 1]>'
        f"g (float[1, 2, 4, 4] x) => (float[A, B, C, D] y) {{ {body} }} {functions}"
    )


def lowered(model):
    x = torch.zeros(1, 2, 4, 4)
    return record(translation.in_torch(model, "y", x), x)


TWICE = '<domain: "own", opset_import: ["": 18]> Twice (a) => (b) { c = Relu(a) b = Add(c, a) }'
EDGE = "e = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>()"


@pytest.mark.parametrize(
    "model",
    [
        parsed("y = Swish<alpha = 0.3>(x)", 24),
        parsed("y = HardSwish(x)"),
        parsed("y = own.Twice(x)", functions=TWICE),
        parsed("s = Shape(x) c = Cast<to = 1>(s) r = Sqrt(c) y = Mul(x, r)"),
        parsed(f"{EDGE} p = Pad(x, e) y = MaxPool<kernel_shape = [2, 2]>(p)"),
        parsed(f"{EDGE} p = Pad(x, e) y = AveragePool<kernel_shape = [2, 2]>(p)"),
        parsed(
            "a, b = Split<axis = 1, num_outputs = 2>(x) "
            "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)"
        ),
    ],
    ids=["swish", "hardswish", "function", "shapes", "pad and max", "pad and mean", "part"],
)
def test_a_graph_is_lowered_as_onnxruntime_runs_it(model, assert_lowered):
    shape = (1, 2, 4, 4)
    assert_lowered(translation.in_torch(model, "y", torch.zeros(shape)), runtime(model), shape)


BRANCHES = (
    "<then_branch = t () => (float[1, 2, 4, 4] a) { a = Relu(x) },"
    " else_branch = e () => (float[1, 2, 4, 4] b) { b = Neg(x) }>"
)
CROPPING = 'mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"'


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Sin(x)", "Sin"),
        ("y = com.microsoft.Gelu(x)", "com.microsoft.Gelu"),
        ("r = RandomUniformLike(x) y = Add(x, r)", "RandomUniformLike"),
        ("r = RandomNormal<shape = [4], scale = 1e-9>() y = Add(x, r)", "RandomNormal"),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", "Cast with to=10"),
        ("h = Cast<to = 6>(x) y = Cast<to = 1>(h)", "Cast with to=6"),
        ("y = Div(x, x)", "Div with weights or settings that depend"),
        ("y = Softmax<axis = 1>(x)", "Softmax"),
        ("z = Neg(x) c = Greater(x, z) s = Sigmoid(x) y = Where(c, s, x)", "not seen to meet"),
        (f"m = ReduceMax(x) c = Cast<to = 9>(m) y = If(c) {BRANCHES}", "Cast|If"),
        (
            "r = Constant<value_floats = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 1.0]>() "
            f"s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() y = Resize<{CROPPING}>(x, r, s)",
            "tf_crop_and_resize",
        ),
    ],
)
def test_what_is_not_on_the_list_is_refused(body, reason):
    with pytest.raises(Unsupported, match=reason):
        lowered(parsed(body))


def test_a_subgraph_that_reads_the_input_is_not_taken_for_a_constant():
    model = parsed(f"c = Constant<value = bool {{1}}>() z = If(c) {BRANCHES} y = Add(x, z)")
    with pytest.raises(Unsupported, match="If"):
        translation.as_written(model, "y", torch.zeros(1, 2, 4, 4))


def test_a_newer_opset_is_refused(monkeypatch):
    monkeypatch.setattr(translation, "OPSETS", range(7, 18))
    with pytest.raises(Unsupported, match="opset 18"):
        lowered(parsed("y = Relu(x)"))


def test_a_wrong_rule_is_caught_where_the_model_s_own_values_would_hide_it(monkeypatch):
    monkeypatch.setitem(RULES, "Elu", replace(RULES["Elu"], function=lambda _, x: x.relu()))
    with pytest.raises(Unsupported, match="Elu that its runtime computes in another way"):
        lowered(parsed("s = Sigmoid(x) y = Elu(s)"))

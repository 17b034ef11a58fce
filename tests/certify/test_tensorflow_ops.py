"""Every TensorFlow op and attribute value on the list, against TensorFlow."""

from itertools import product

import numpy as np
import pytest
import torch

from deepxplore_py.models.graph import Unsupported
from deepxplore_py.models.graph.record import record

tf = pytest.importorskip("tensorflow")
from deepxplore_py.models.graph.translate.tensorflow import RULES, in_torch  # noqa: E402

SHAPE, raw, FLAGS = (1, 7, 6, 4), tf.raw_ops, (False, True)
KEPT = tf.Variable(np.zeros(4, "f"))
EDGES, STRIDES = [[0, 0], [1, 2], [2, 0], [0, 1]], [1, 2, 3, 1]


def w(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def each(function, *choices):
    """One case for each combination of the function's arguments after the first."""
    return [lambda x, rest=rest: function(x, *rest) for rest in product(*choices)]


def resizes(op):
    def resized(x, size, grid):
        return op(images=x, size=size, align_corners=grid[0], half_pixel_centers=grid[1])

    return each(resized, [(10, 4)], [(False, False), (True, False), (False, True)])


def pools(op):
    return each(lambda x, *rest: op(x, (3, 2), *rest), [1, STRIDES], ["SAME", "VALID"])


def reductions(op):
    return each(op, [[1, -2], 3, np.zeros(0, "i")], FLAGS)


def binary(op):
    return [lambda x: op(x, w(6, 1)), lambda x: op(w(4), x), lambda x: op(x, tf.sigmoid(x))]


def products(op, view):
    return [
        *each(lambda x, a, b: op(view(x), w(4, 4), a, b), FLAGS, FLAGS),
        lambda x: op(w(3, 4), view(x), False, False),
    ]


def convolutions(op, kernel):
    def convolved(x, geometry, padding):
        strides, dilations = geometry
        return op(input=x, filter=kernel, strides=strides, dilations=dilations, padding=padding)

    return each(convolved, [([1, 2, 2, 1], [1] * 4), ([1] * 4, [1, 2, 1, 1])], ["SAME", "VALID"])


CASES = {
    "Identity": [tf.identity, lambda x: tf.identity_n([x, -x])[1]],
    "StopGradient": [tf.stop_gradient],
    "EnsureShape": [lambda x: tf.ensure_shape(x, SHAPE)],
    "Cast": [lambda x: tf.cast(tf.cast(x, tf.float64) * 3, tf.float32)],
    "Reshape": [lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2])],
    "ExpandDims": [lambda x: tf.expand_dims(x, -2)],
    "Transpose": [lambda x: tf.transpose(x, [0, 3, 1, 2])],
    "Slice": [lambda x: tf.slice(x, [0, 1, 2, 0], [1, 3, -1, 2])],
    "ReverseV2": [lambda x: tf.reverse(x, [1, -1])],
    "Tile": [lambda x: tf.tile(x, [1, 2, 1, 3])],
    "Pad": [lambda x: tf.pad(x, EDGES)],
    "PadV2": [lambda x: tf.pad(x, EDGES, constant_values=3.0)],
    "MirrorPad": each(lambda x, mode: tf.pad(x, EDGES, mode), ["REFLECT", "SYMMETRIC"]),
    "SpaceToBatchND": [lambda x: tf.space_to_batch(x, [2, 2], [[1, 0], [2, 0]])],
    "BatchToSpaceND": [lambda x: tf.batch_to_space(tf.transpose(x), [2, 2], [[1, 0], [0, 2]])],
    "SpaceToDepth": [lambda x: tf.nn.space_to_depth(x[:, 1:], 2)],
    "DepthToSpace": [lambda x: tf.nn.depth_to_space(x, 2)],
    "Roll": [lambda x: tf.roll(x, [2, -1], [1, 3])],
    "Split": [lambda x: tf.split(x, 3, 2)[1]],
    "SplitV": [lambda x: tf.split(x, [2, 5], 1)[1]],
    "Unpack": [lambda x: tf.unstack(x, axis=-1)[2]],
    "Pack": [lambda x: tf.stack([x, -x, tf.tanh(x), w(*SHAPE)], -2)],
    "AddN": [lambda x: tf.add_n([x, x, tf.tanh(x), w(*SHAPE)])],
    "Squeeze": [tf.squeeze, lambda x: tf.squeeze(x[:, :1], [-3])],
    "StridedSlice": [lambda x: x[0, ..., None, ::-2, 1:3]],
    "GatherV2": [lambda x: tf.gather(x, [[2, 0], [2, 1]], axis=2)],
    "ConcatV2": [lambda x: tf.concat([x, tf.tanh(x), -x, w(1, 7, 2, 4)], -2)],
    "ResizeNearestNeighbor": resizes(raw.ResizeNearestNeighbor),
    "ResizeBilinear": resizes(raw.ResizeBilinear),
    "ResizeBicubic": resizes(raw.ResizeBicubic),
    "Conv2D": [
        *convolutions(raw.Conv2D, w(3, 2, 4, 3)),
        tf.function(lambda x: tf.nn.conv2d(x, w(2, 2, 2, 6), STRIDES, "SAME"), jit_compile=True),
    ],
    "DepthwiseConv2dNative": convolutions(raw.DepthwiseConv2dNative, w(3, 2, 4, 2))[:2],
    "MaxPool": pools(tf.nn.max_pool2d),
    "AvgPool": pools(tf.nn.avg_pool2d),
    "Mean": reductions(tf.reduce_mean),
    "Sum": reductions(tf.reduce_sum),
    "Max": reductions(tf.reduce_max),
    "MatMul": products(tf.matmul, lambda x: x[0, 0, :4]),
    "BatchMatMulV2": products(
        lambda a, b, *flags: raw.BatchMatMulV2(x=a, y=b, adj_x=flags[0], adj_y=flags[1]),
        lambda x: x[:, :, :4],
    ),
    "BiasAdd": [lambda x: tf.nn.bias_add(x, w(4)), lambda x: tf.nn.bias_add(x[0, 0], w(4))],
    "FusedBatchNormV3": [
        lambda x: tf.compat.v1.nn.fused_batch_norm(
            x, *w(3, 4), w(4) ** 2, epsilon=0.5, is_training=False, exponential_avg_factor=0.3
        )[0]
    ],
    "AddV2": binary(tf.add),
    "Sub": binary(tf.subtract),
    "Mul": binary(tf.multiply),
    "Maximum": binary(tf.maximum),
    "Minimum": binary(tf.minimum),
    "RealDiv": [lambda x: x / (w(4) ** 2 + 0.5)],
    "Greater": [lambda x: tf.where(2 * x > x + 1, x, 1.0)],
    "Less": [lambda x: tf.where(x < -x, (y := tf.nn.elu(x)) * 3, y)],
    "SelectV2": [lambda x: tf.where(x > 0, x, x * w(4))],
    "LeakyRelu": each(tf.nn.leaky_relu, [0.3, -1.0, 2.0]),
    "Softmax": [lambda x: tf.nn.softmax(x[:, 0, 0])],
    "LogSoftmax": [lambda x: tf.nn.log_softmax(x[:, 0, 0])],
    "Neg": [tf.negative],
    "Abs": [tf.abs],
    **{op: [getattr(tf.nn, op.lower())] for op in ("Relu", "Relu6", "Elu", "Selu", "Softplus")},
    **{op: [getattr(tf.math, op.lower())] for op in ("Sigmoid", "Tanh", "Erf", "Erfc")},
}


@pytest.mark.parametrize("op", RULES)
def test_each_op_on_the_list(op, assert_lowered, untested):
    for network in CASES[op]:
        function = in_torch(network, torch.zeros(SHAPE))
        assert_lowered(function, lambda x, run=network: run(tf.constant(x.numpy())).numpy(), SHAPE)
    assert untested(op, RULES[op]) == []


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (tf.sin, "Sin"),
        (lambda x: (raw.Assert(condition=x[0, 0, 0, 0] < 9, data=[0]), -x)[1], "Assert"),
        (lambda x: (x + KEPT, KEPT.assign(x[0, 0, 0]))[0], "AssignVariableOp"),
        (lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32), "float16"),
        (lambda x: x + 1e-9 * tf.random.truncated_normal([4]), "TruncatedNormal"),
        (lambda x: x + tf.numpy_function(lambda: np.float32(0), [], tf.float32), "PyFunc"),
        (lambda x: tf.nn.conv2d(x, w(2, 2, 4, 1), 1, [*EDGES[:3], [0, 0]]), "EXPLICIT"),
        (lambda x: tf.nn.bias_add(x, w(7), "NCHW"), "NCHW"),
        (lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), "MaxPool"),
        (lambda x: tf.compat.v1.nn.fused_batch_norm(x, w(4), w(4))[0], "is_training"),
        (lambda x: tf.where(x > 1, x, 0.0), "not seen to meet"),
    ],
)
def test_what_is_not_on_the_list_is_refused(network, reason):
    with pytest.raises(Unsupported, match=reason):
        record(in_torch(network, torch.zeros(SHAPE)), torch.zeros(SHAPE))


def test_another_head_of_a_nested_function_needs_no_rules(assert_lowered):
    heads = tf.function(lambda x: (tf.argmax(x), tf.nn.relu(x + KEPT)))
    assert_lowered(in_torch(lambda x: heads(x)[1], torch.zeros(SHAPE)), torch.relu, SHAPE)

"""The activations with a sound rule. Bounds on derivatives are rounded outward."""

import math
from functools import partial

import torch
from torch.nn import functional as F

from deepxplore_py.models.graph.ops import Activation

RELU = Activation("relu", torch.relu, (0, 1), kinks=(0,))
SIGMOID = Activation("sigmoid", torch.sigmoid, (0, 0.25), 0.0963)
TANH = Activation("tanh", torch.tanh, (0, 1), 0.77)
NORMAL_CDF = Activation("erf", torch.special.ndtr, (0, 0.399), 0.242)
SOFTPLUS = Activation("softplus", lambda x: -F.logsigmoid(-x), (0, 1), 0.25)
SOFTPLUS_THRESHOLD = 20
"""From here on, no float32 tells softplus from the identity."""
SILU = Activation("silu", F.silu, (-0.0999, 1.0999), 0.5)
GELU = Activation("gelu", F.gelu, (-0.129, 1.129), 0.8)
GELU_TANH = Activation("gelu", partial(F.gelu, approximate="tanh"), (-0.1291, 1.1291), 0.8)
HARDSWISH = Activation("hardswish", F.hardswish, (-0.5, 1.5), 0.334, (-3, 3))
HARDSIGMOID = Activation("hardsigmoid", lambda x: (x / 6 + 0.5).clamp(0, 1), (0, 1 / 6), 0, (-3, 3))

GATED = {SIGMOID: SILU, NORMAL_CDF: GELU, HARDSIGMOID: HARDSWISH}
"""`x * gate(x)` for each gate: exporters spell these activations out."""


def leaky_relu(slope: float) -> Activation:
    function = partial(F.leaky_relu, negative_slope=slope)
    return Activation("leaky_relu", function, (min(slope, 1), max(slope, 1)), kinks=(0,))


def elu(alpha: float) -> Activation:
    slopes = (min(alpha, 0), max(alpha, 1))
    return Activation("elu", partial(F.elu, alpha=alpha), slopes, abs(alpha), (0,))


def clamp(low: float, high: float) -> Activation:
    if (low, high) == (0, math.inf):
        return RELU
    kinks = tuple(filter(math.isfinite, (low, high)))
    return Activation("clamp", partial(torch.clamp, min=low, max=high), (0, 1), kinks=kinks)

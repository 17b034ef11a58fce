"""All that a once-for-all network may be made of. Its file can name nothing else."""

import operator
from collections.abc import Callable

import torch
from torch.nn import functional

WEIGHTED = {"Conv2d", "Linear"}
NORMS = {"BatchNorm1d", "BatchNorm2d"}
PER_CHANNEL_LAYERS = {
    *("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Softplus"),
    *("Sigmoid", "Tanh", "Hardswish", "Hardsigmoid", "Identity", "Dropout", "Dropout2d"),
    *("MaxPool2d", "AvgPool2d", "AdaptiveMaxPool2d", "AdaptiveAvgPool2d", "ZeroPad2d"),
}
LAYERS = {
    *(WEIGHTED | NORMS | PER_CHANNEL_LAYERS),
    *("Flatten", "Softmax", "LogSoftmax", "PReLU", "GroupNorm", "LayerNorm"),
}

PER_CHANNEL_CALLS = {
    *("relu", "relu_", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"),
    *("sigmoid", "tanh", "hardswish", "hardsigmoid", "clamp", "contiguous", "clone"),
    *("max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d", "interpolate"),
}
ARITHMETIC = {"add", "add_", "sub", "mul", "div", "truediv", "floordiv"}
CALLS = {
    *(PER_CHANNEL_CALLS | ARITHMETIC),
    *("cat", "concat", "pad", "getitem", "flatten", "view", "reshape", "size", "mean", "amax"),
    *("sum", "squeeze", "unsqueeze", "permute", "expand_as", "softmax", "log_softmax"),
}

FUNCTIONS: dict[str, Callable] = {
    f"{prefix}.{name}": getattr(namespace, name)
    for prefix, namespace in {
        "functional": functional,
        "torch": torch,
        "operator": operator,
    }.items()
    for name in sorted(CALLS)
    if hasattr(namespace, name)
}

"""Find the neurons of a TensorFlow model by call site, while it is being traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from deepxplore_py.errors import require
from deepxplore_py.models.backends.banners import without_banners

with without_banners():
    tf = require("tensorflow", "tensorflow")

_SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}
_OPERATIONS = {
    *_SOFTMAXES,
    *("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign", "Tanh"),
    *("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2"),
}
_LAYERS = {
    "ELU",
    "LeakyReLU",
    "PReLU",
    "ReLU",
    "ThresholdedReLU",
    "BasePooling",
    "BaseGlobalPooling",
}


@dataclass(frozen=True)
class Site:
    """One call that may be a layer. Its tensors are symbolic."""

    kind: str
    name: str
    axis: int
    input: Any
    output: Any


def find_sites(forward: Callable[[Any], Any], network: Any, x: Any) -> tuple[Any, list[Site]]:
    """Trace `forward(x)`, and return its result with the sites in the order of their calls.

    A Keras layer is one site however many operations it makes: GELU makes several, PReLU makes
    two ReLUs. Outside such layers the operations themselves count, as do all softmaxes.
    """
    spans: list[tuple[int, int, Site]] = []
    start = x.graph.version
    with _watching(network, x.graph, spans):
        outputs = forward(x)
    found = {end: site for _, end, site in spans}
    inside = {position for first, end, _ in spans for position in range(first + 1, end + 1)}
    for position, op in enumerate(x.graph.get_operations(), 1):
        if position > start and position not in inside and _is_site(op):
            kind = _SOFTMAXES.get(op.type, op.type.lower())
            axis = 1 if "data_format" in op.node_def.attr and _channels_first(op) else -1
            found[position] = Site(kind, kind, axis, op.inputs[0], op.outputs[0])
    return outputs, [found[position] for position in sorted(found)]


def _is_site(op: Any) -> bool:
    if op.type == "Mean":  # Global average pooling.
        return op.inputs[0].shape.rank == 4 and _constant(op.inputs[1]) == [1, 2]
    return op.type in _OPERATIONS


def _constant(tensor: Any) -> list[int] | None:
    value = tf.get_static_value(tensor)
    return None if value is None else value.tolist()


def _channels_first(op: Any) -> bool:
    return op.get_attr("data_format").startswith(b"NC")


@contextmanager
def _watching(network: Any, graph: Any, spans: list[tuple[int, int, Site]]) -> Iterator[None]:
    """Note which operations each layer makes. The layers are left as they were found."""

    def watched(layer: Any) -> Callable[..., Any]:
        original = layer.call

        def call(*args: Any, **kwargs: Any) -> Any:
            first, output = graph.version, original(*args, **kwargs)
            last = graph.version
            if getattr(output, "graph", None) is graph:  # Not within a loop or a branch.
                first_axis = getattr(layer, "data_format", None) == "channels_first"
                site = Site("layer", layer.name, 1 if first_axis else -1, output, output)
                spans.append((first, last, site))
            return output

        return call

    layers = network._flatten_layers() if hasattr(network, "_flatten_layers") else []
    before = [(layer, vars(layer).get("call")) for layer in layers if _makes_neurons(layer)]
    try:
        for layer, _ in before:
            vars(layer)["call"] = watched(layer)
        yield
    finally:
        for layer, own in before:
            vars(layer).pop("call", None)
            vars(layer).update({"call": own} if own else {})


def _makes_neurons(layer: Any) -> bool:
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    is_stock = type(layer).__module__.startswith(("keras.", "tf_keras."))
    # A sigmoid or softmax is left to its operation, whose input may be the logits.
    plain = ("linear", "sigmoid", "softmax", "log_softmax")
    return bool(kinds & _LAYERS) or (is_stock and activation not in plain)

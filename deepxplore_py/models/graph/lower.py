"""From a loaded model to a graph that is checked against the model's own runtime."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.backends.torch.runtime import TorchRuntime
from deepxplore_py.models.base import Model
from deepxplore_py.models.graph.activations import SIGMOID
from deepxplore_py.models.graph.devices import exact, exact_device
from deepxplore_py.models.graph.ops import (
    Dense,
    Graph,
    Linear,
    Node,
    Select,
    Unsupported,
)
from deepxplore_py.models.graph.record import SOFTMAX, record
from deepxplore_py.models.runtime import FAILURES, pick, reason
from deepxplore_py.modes import standard_modes
from deepxplore_py.spaces import units

SLACK = 1e-4
_PROBES = 3
_VALUES_PER_BATCH = 1 << 21


def slack(logits: Tensor) -> Tensor:
    """How far rounding in the runtime is assumed to move a gap between two logits: (N, 1)."""
    return SLACK * (1 + logits.abs().amax(1, keepdim=True))


@dataclass(frozen=True, eq=False)
class Lowered:
    """A model and its graph."""

    model: Model
    graph: Graph
    squashed: bool
    """Whether the model returns the softmax of the graph's logits."""

    def gaps(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The model's labels, their lead over each class less the slack, and that slack.

        A label's lead over itself is infinite. A row is NaN where the graph is not the model, or
        the model gives no answer.
        """
        outputs = exact(self.model.attempt(x))
        labels = outputs.argmax(1, keepdim=True)
        rows = batch_size(max(node.size for node in self.graph.nodes), _VALUES_PER_BATCH)
        with torch.no_grad():
            logits = torch.cat([self.graph(exact_units(part)) for part in x.split(rows)])
        allowed = slack(logits)
        gaps = logits.gather(1, labels) - logits
        if self.squashed:
            # A binary model's 1 - p is exact only to the spacing of float32 near 1.
            floor = 2e-7 if self.model.outputs == 2 else 1e-30
            close = (logits.softmax(1) - outputs).abs() <= allowed / 4 * outputs + floor
        else:
            close = (outputs.gather(1, labels) - outputs - gaps).abs() <= allowed / 4
        gaps = (gaps - allowed).scatter(1, labels, math.inf)
        return labels[:, 0], gaps.where(close.all(1, keepdim=True), math.nan), allowed

    def blur(self, x: Tensor) -> Tensor:
        """How far the runtime's rounding can move each value of a batch: (N, values).

        Values on a grid are exact. Others are float64, but the network gets them standardised in
        its own type. This allows for that cast, and for three more roundings where the network
        standardises them itself.
        """
        x, scaling = exact_units(x), self.model.preprocess
        if self.model.space.step is not None:
            return torch.zeros_like(x).flatten(1)
        distance = x - _by_channel(scaling.mean, x) / scaling.range
        return 2 * self.graph.epsilon * distance.abs().flatten(1)


def exact_units(x: Tensor) -> Tensor:
    """The values that the runtime is given, in float64, on a device that has that type."""
    return exact(units(x))


def uncertifiable(model: Model) -> str | None:
    """Why no kind of certificate applies to a model's task, if none does."""
    task = model.task
    return None if task.certifiable else f"the task {task.name} has no one label to certify"


@standard_modes()
def lower(model: Model, example: Tensor) -> Lowered:
    """The graph of a classifier on inputs like `example`, a batch. Raises `Unsupported`."""
    if why := uncertifiable(model):
        raise Unsupported(why)
    if not isinstance(model, WhiteboxAdapter):
        raise Unsupported(f"a black box ({model.info.runtime})")
    try:
        return _checked(model, _probes(model, example))
    except Unsupported:
        raise
    except FAILURES as error:
        raise Unsupported(f"its run cannot be recorded ({reason(error)})") from error


def _checked(model: WhiteboxAdapter, probes: Tensor) -> Lowered:
    graph = record(_function(model, probes[:1]), probes[:1])
    lowered = _as_read(model, graph, exact_device(probes.device))
    linear = [op for _, op in lowered.graph.steps() if isinstance(op, Linear)]
    if not all((op.weight.sum() + op.bias.sum()).isfinite() for op in linear):
        raise Unsupported("weights that are not finite")
    if lowered.graph.nodes[-1].size != model.outputs or lowered.gaps(probes)[1].isnan().any():
        raise Unsupported("its op graph does not reproduce its outputs")
    return lowered


def _by_channel(values: tuple[float, ...], x: Tensor) -> Tensor:
    return x.new_tensor(values).view(-1, *[1] * (x.ndim - 2))


def _probes(model: WhiteboxAdapter, example: Tensor) -> Tensor:
    """Random inputs on the model's own scale, so that no certificate depends on other inputs."""
    random, scaling = torch.Generator().manual_seed(0), model.preprocess
    x = torch.empty(_PROBES, *example.shape[1:], dtype=units(example[:0]).dtype)
    if bounds := model.space.bounds:
        return x.uniform_(*bounds, generator=random).to(example.device)
    x = x.normal_(generator=random) * _by_channel(scaling.std, x) + _by_channel(scaling.mean, x)
    return (x / scaling.range).to(example.device)


def _function(model: WhiteboxAdapter, x: Tensor) -> Callable[[Tensor], Tensor]:
    """The model as torch code for one input."""
    others = (model.runtime.batch or 1) - 1

    def prepared(x: Tensor) -> Tensor:
        x = model.preprocess(x)
        return torch.cat([x, x.new_zeros(others, *x.shape[1:])]) if others else x

    network = _network(model, prepared(x))

    def function(x: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):
            outputs = network(prepared(x))
        return outputs[0] if others else outputs

    return function


def _network(model: WhiteboxAdapter, x: Tensor) -> Callable[[Tensor], Tensor]:
    """What judges the model. The stand-in that gives its gradients has no part in a proof."""
    runtime: Any = model.runtime
    if isinstance(runtime, TorchRuntime):
        return runtime.forward
    if runtime.name.startswith("onnxruntime"):
        from deepxplore_py.models.graph.translate import onnx

        return onnx.in_torch(runtime.model, runtime.head, x)
    if runtime.name.startswith("tensorflow"):
        from deepxplore_py.models.graph.translate import tensorflow

        return tensorflow.in_torch(lambda batch: pick(runtime.call(batch), runtime.head), x)
    raise Unsupported(f"no rules for the ops of {runtime.name}")


def _as_read(model: WhiteboxAdapter, graph: Graph, device: torch.device) -> Lowered:
    """The graph with a logit for each class, in the model's order, and without a final softmax.

    A sigmoid for each class stays. In float32 it makes ties of large logits, and so moves labels.
    """
    nodes, is_probability = graph.nodes, model.kind == "probabilities"
    squashed = nodes[-1].op is (SIGMOID if model.binary and is_probability else SOFTMAX)
    if squashed:
        nodes = nodes[:-1]
    if any(node.op is SOFTMAX for node in nodes):
        raise Unsupported("softmax inside the network")
    if model.binary:
        rest = float(is_probability and not squashed)
        weight, bias = torch.tensor([[-rest, 1], [rest, 0]], dtype=torch.float64, device=device)
        nodes = (*nodes, Node(Dense(weight[:, None], bias), nodes[-1:], 2))
    if order := model.reading.order:
        ones = torch.ones(len(order), dtype=torch.float64, device=device)
        select = Select(ones, ones * 0, torch.tensor(order, device=device), nodes[-1].size)
        nodes = (*nodes, Node(select, nodes[-1:], len(order)))
    return Lowered(model, replace(graph, nodes=nodes), squashed and is_probability)

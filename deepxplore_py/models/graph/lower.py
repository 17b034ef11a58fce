"""From a loaded model to a graph that is checked against the model's own runtime."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.base import Model
from deepxplore_py.models.graph.activations import SIGMOID
from deepxplore_py.models.graph.ops import Dense, Graph, Linear, Node, Unsupported
from deepxplore_py.models.graph.record import SOFTMAX, record
from deepxplore_py.models.graph.tensorflow import in_torch
from deepxplore_py.models.runtime import pick, reason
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

        A label's lead over itself is infinite. A row is NaN where the graph is not the model.
        """
        outputs = self.model.predict(x).double()
        labels = outputs.argmax(1, keepdim=True)
        rows = max(1, _VALUES_PER_BATCH // max(node.size for node in self.graph.nodes))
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
        """How far the runtime's rounding can move each feature of some rows. Pixels are exact.

        Rows are float64, but the network gets them standardised in its own type. This allows for
        that cast, and for three more roundings where the network standardises them itself.
        """
        if x.ndim != 2:
            return torch.zeros_like(x, dtype=torch.float64).flatten(1)
        step: Any = self.model.preprocess
        return 2 * torch.finfo(step.dtype).eps * (x - x.new_tensor(step.mean) / step.range).abs()


def exact_units(x: Tensor) -> Tensor:
    """The values that the runtime is given, in float64."""
    return units(x).double()


def lower(model: Model, example: Tensor) -> Lowered:
    """The graph of a classifier on inputs like `example`, a batch. Raises `Unsupported`."""
    if not model.task.certifiable:
        raise Unsupported(f"the task {model.task.name} has no one label to certify")
    if not isinstance(model, WhiteboxAdapter):
        raise Unsupported(f"a black box ({model.info.runtime})")
    try:
        return _checked(model, _probes(model, example))
    except Unsupported:
        raise
    except Exception as error:
        raise Unsupported(f"its run cannot be recorded ({reason(error)})") from error


def _checked(model: WhiteboxAdapter, probes: Tensor) -> Lowered:
    graph = record(_function(model, probes[:1]), probes[:1])
    lowered = _without_head(model, graph, probes.device)
    linear = [op for _, op in lowered.graph.steps() if isinstance(op, Linear)]
    if not all((op.weight.sum() + op.bias.sum()).isfinite() for op in linear):
        raise Unsupported("weights that are not finite")
    if lowered.graph.nodes[-1].size != model.outputs or lowered.gaps(probes)[1].isnan().any():
        raise Unsupported("its op graph does not reproduce its outputs")
    return lowered


def _probes(model: WhiteboxAdapter, example: Tensor) -> Tensor:
    """Random inputs on the model's own scale, so that no certificate depends on other inputs."""
    random, shape = torch.Generator().manual_seed(0), (_PROBES, *example.shape[1:])
    if example.ndim == 4:
        return torch.rand(shape, generator=random).to(example.device)
    step = model.preprocess
    mean, std = (torch.tensor(part, dtype=torch.float64) for part in (step.mean, step.std))
    rows = (torch.randn(shape, generator=random, dtype=torch.float64) * std + mean) / step.range
    return rows.to(example.device)


def _function(model: WhiteboxAdapter, x: Tensor) -> Callable[[Tensor], Tensor]:
    """The model as torch code for one input."""
    runtime: Any = model.runtime
    others = (getattr(runtime, "batch", None) or 1) - 1

    def prepared(x: Tensor) -> Tensor:
        x = model.preprocess(x).to(model.preprocess.dtype)
        return torch.cat([x, x.new_zeros(others, *x.shape[1:])]) if others else x

    head = runtime.head
    if model.framework == "torch":
        network: Any = _module(model)
    else:
        network = in_torch(lambda batch: pick(runtime.call(batch), head), prepared(x))

    def function(x: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):
            outputs = pick(network(prepared(x)), head)
        return outputs[0] if others else outputs

    return function


def _module(model: WhiteboxAdapter) -> torch.nn.Module:
    """The module that judges, if there is one: a traced stand-in has lost its branches."""
    module = getattr(model.runtime, "module", model.network)
    # TorchScript reads a tensor into a list without any op that the recorder could see.
    scripts = (getattr(part, "inlined_graph", "") for part in module.modules())
    if any("prim::tolist" in str(script) for script in scripts):
        raise Unsupported("tolist in TorchScript, as in control flow that depends on the input")
    return module


def _without_head(model: WhiteboxAdapter, graph: Graph, device: torch.device) -> Lowered:
    """Drop a final softmax or sigmoid, which changes no label. One output becomes two."""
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
    return Lowered(model, Graph(nodes), squashed and is_probability)

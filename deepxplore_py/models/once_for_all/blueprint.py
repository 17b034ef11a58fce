"""A network's architecture as plain data, from which the network can be built again."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import fx, nn

from deepxplore_py.models.once_for_all.vocabulary import CALLS, FUNCTIONS, LAYERS


@dataclass(frozen=True)
class Step:
    """A node of a torch.fx graph. In its arguments, a Result stands for an earlier step."""

    op: str
    target: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Result:
    step: int


@dataclass(frozen=True)
class LayerPlan:
    kind: str
    """A class of torch.nn."""
    settings: dict[str, Any]


@dataclass(frozen=True)
class Blueprint:
    steps: tuple[Step, ...]
    layers: dict[str, LayerPlan]
    constants: dict[str, tuple[int, ...]]
    """The shapes of tensors that belong to no layer."""

    def build(self) -> fx.GraphModule:
        """The network on the meta device, for `load_state_dict(..., assign=True)` to fill.

        torch.fx writes names into Python source, so all that a file supplies is checked first.
        """
        if any("device" in plan.settings for plan in self.layers.values()):
            raise ValueError("a layer names its device")
        with torch.device("meta"):
            parts: dict[str, Any] = {
                name: getattr(nn, _among(plan.kind, LAYERS))(**plan.settings)
                for name, plan in self.layers.items()
            }
            parts |= {name: torch.empty(shape) for name, shape in self.constants.items()}
        graph = fx.Graph()
        nodes: list[fx.Node] = []
        for step in self.steps:
            args, kwargs = fx.node.map_aggregate(
                (step.args, {_plain(key): value for key, value in step.kwargs.items()}),
                lambda value: _argument(value, nodes),
            )
            nodes.append(graph.create_node(step.op, _target(step), args, kwargs))
        return fx.GraphModule(parts, graph)

    def to_json(self) -> str:
        steps = [[s.op, s.target, s.args, s.kwargs] for s in self.steps]
        layers = {name: asdict(plan) for name, plan in self.layers.items()}
        return json.dumps([steps, layers, self.constants], default=_encode)

    @staticmethod
    def from_json(text: str) -> "Blueprint":
        steps, layers, constants = _decode(json.loads(text))
        plans = {name: LayerPlan(**plan) for name, plan in layers.items()}
        return Blueprint(tuple(Step(*step) for step in steps), plans, constants)


def _target(step: Step) -> Any:
    match step.op:
        case "call_function":
            return FUNCTIONS[step.target]
        case "call_method":
            return _among(step.target, CALLS)
        case "call_module" | "get_attr":
            return _plain(step.target)
    return {"placeholder": "x", "output": "output"}[step.op]


def _argument(value: Any, nodes: list[fx.Node]) -> Any:
    if isinstance(value, Result):
        return nodes[value.step]
    if isinstance(value, str):
        return _plain(value)
    if value is None or value is ... or isinstance(value, int | float):
        return value
    raise ValueError(f"an argument is a {type(value).__name__}")


def _among(name: str, known: set[str]) -> str:
    if name not in known:
        raise ValueError(f"{name!r} is not a known layer or operation")
    return name


def _plain(name: str) -> str:
    if "__" in name or not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"{name!r} is not a plain name")
    return name


def _encode(value: Any) -> dict[str, Any]:
    if isinstance(value, Result):
        return {"$result": value.step}
    if isinstance(value, slice):
        return {"$slice": [value.start, value.stop, value.step]}
    if value is ...:
        return {"$ellipsis": None}
    raise TypeError(f"a setting is a {type(value).__name__}")


def _decode(value: Any) -> Any:
    match value:
        case {"$result": step}:
            return Result(step)
        case {"$slice": parts}:
            return slice(*_decode(parts))
        case {"$ellipsis": _}:
            return ...
        case dict():
            return {key: _decode(item) for key, item in value.items()}
        case list():
            return tuple(_decode(item) for item in value)
    return value

"""From a user's module to its blueprint, or to the reason why it has none."""

import copy
import inspect
from operator import attrgetter, getitem
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from deepxplore_py.errors import ModelError
from deepxplore_py.models.once_for_all.blueprint import Blueprint, LayerPlan, Result, Step
from deepxplore_py.models.once_for_all.vocabulary import CALLS, FUNCTIONS, LAYERS, NORMS

_FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}
_DROPOUTS = {functional.dropout: nn.Dropout, functional.dropout2d: nn.Dropout2d}


def trace(model: nn.Module) -> tuple[Blueprint, dict[str, Tensor]]:
    """The model's blueprint, and a copy of the state that goes with it."""
    if not isinstance(model, nn.Module):
        raise _refusal(f"it is a {type(model).__name__}, not a torch.nn.Module", "Pass one")
    if any(part._forward_hooks or part._forward_pre_hooks for part in model.modules()):
        raise _refusal("it has forward hooks, which would be lost", "Remove them first")
    traced = _traced(model, training=False)
    blueprint = _describe(traced)
    if blueprint != _describe(_traced(model, training=True)):
        raise _refusal("its forward takes another path in training mode", "Remove that branch")
    if not any(plan.kind in NORMS for plan in blueprint.layers.values()):
        raise _refusal(
            "it has no batch norm, which is where lam acts",
            "Add BatchNorm layers, or train it for one lam with plain adversarial training",
        )
    try:
        blueprint = Blueprint.from_json(blueprint.to_json())
        wanted = blueprint.build().state_dict()
    except (TypeError, ValueError) as error:
        raise _refusal(str(error), "Use plain numbers and names") from error
    return blueprint, {name: _value(traced, name, like) for name, like in wanted.items()}


def _value(traced: nn.Module, name: str, like: Tensor) -> Tensor:
    value = attrgetter(name)(traced)
    # A batch norm may lack its scale or its shift.
    return torch.full(like.shape, float(name.endswith("weight"))) if value is None else value


def _traced(model: nn.Module, *, training: bool) -> fx.GraphModule:
    try:
        traced = fx.symbolic_trace(copy.deepcopy(model).train(training))
    except Exception as error:  # The user's forward can raise anything on symbolic input.
        raise _refusal(
            f"torch.fx cannot trace its forward ({error})",
            "Its control flow must not depend on the input's values or shape",
        ) from error
    for node in list(traced.graph.nodes):
        if node.op == "placeholder" and node.prev.op != "root":
            if node.users:
                raise _refusal(f"its forward takes a second input, {node.target}", "Wrap it")
            traced.graph.erase_node(node)
        elif node.target in _DROPOUTS:
            # As a function it would keep the mode that it was traced in.
            traced.add_submodule(f"{node.name}_call", _DROPOUTS[node.target](node.kwargs["p"]))
            node.op, node.target, node.kwargs = "call_module", f"{node.name}_call", {}
        elif node.target is getattr and node.args[1] == "shape":
            node.op, node.target, node.args = "call_method", "size", node.args[:1]
    return traced


def _describe(traced: fx.GraphModule) -> Blueprint:
    results: dict[Any, Any] = {node: Result(i) for i, node in enumerate(traced.graph.nodes)}
    steps, layers, constants = [], {}, {}
    for node in results:
        if node.op == "call_module":
            layers[node.target] = _plan(node.target, traced.get_submodule(node.target))
        elif node.op == "get_attr":
            constants[node.target] = _constant_shape(node.target, attrgetter(node.target)(traced))
        elif node.op == "output" and not isinstance(node.args[0], fx.Node):
            raise _refusal("it returns more than one tensor", "Wrap it to return the logits")
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
        steps.append(Step(node.op, _target_name(node), args, dict(kwargs)))
    return Blueprint(tuple(steps), layers, constants)


def _target_name(node: Any) -> str:
    if node.target is getitem and isinstance(node.args[1], list):
        raise _refusal("it indexes with a list", "Use a slice")
    if node.op == "call_function" and node.target in _FUNCTION_NAMES:
        return _FUNCTION_NAMES[node.target]
    if node.op == "call_function" or (node.op == "call_method" and node.target not in CALLS):
        name = getattr(node.target, "__name__", node.target)
        raise _refusal(f"it calls {name}, which is not supported", "Use a standard layer there")
    return node.target


def _constant_shape(name: str, tensor: Tensor) -> tuple[int, ...]:
    if tensor.requires_grad:
        raise _refusal(f"the parameter {name} belongs to no standard layer", "Use one there")
    return tuple(tensor.shape)


def _plan(name: str, layer: nn.Module) -> LayerPlan:
    kind = type(layer).__name__
    if kind not in LAYERS or type(layer) is not getattr(nn, kind):
        raise _refusal(
            f"its layer {name} is a {kind}, which is not supported",
            f"Use only {', '.join(sorted(LAYERS))}",
        )
    if kind in NORMS and not layer.track_running_stats:
        raise _refusal(f"{name} keeps no running statistics", "Set track_running_stats=True")
    names = inspect.signature(type(layer)).parameters
    settings = {key: getattr(layer, key) for key in names if hasattr(layer, key)}
    if kind in NORMS:
        # lam is folded into the scale and the shift, so both must be there.
        settings = {key: settings[key] for key in ("num_features", "eps", "momentum")}
    elif "bias" in settings:
        settings["bias"] = settings["bias"] is not None
    return LayerPlan(kind, settings)


def _refusal(reason: str, fix: str) -> ModelError:
    return ModelError(f"This network cannot be made once-for-all: {reason}. {fix}.")

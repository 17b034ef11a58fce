"""Which channels a network keeps at a width, followed from layer to layer through its graph."""

from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from deepxplore_py.errors import ModelError
from deepxplore_py.models.once_for_all import vocabulary
from deepxplore_py.models.once_for_all.blueprint import Blueprint, LayerPlan, Result, Step

Kept = tuple[bool, ...]
"""For each of a tensor's channels at full width, whether it is there when slimmed."""
Cut = tuple[slice | list[int], ...]
"""An index into each leading axis of a layer's full tensors."""


@dataclass(frozen=True)
class _Slim:
    """A slimmed tensor. Once flattened, each channel stands for a run of features."""

    kept: Kept
    flattened: bool = False


def slim(blueprint: Blueprint, width: float) -> tuple[Blueprint, dict[str, Cut]]:
    """The blueprint at a width, and for each layer that shrinks, the part of it that is left."""
    if width == 1:
        return blueprint, {}
    walk = _Walk(blueprint, width)
    for index in range(len(blueprint.steps)):
        walk.visit(index)
    return replace(blueprint, steps=tuple(walk.steps), layers=walk.layers), walk.cuts


class _Walk:
    def __init__(self, blueprint: Blueprint, width: float) -> None:
        self.full, self.width = blueprint, width
        self.steps, self.layers = list(blueprint.steps), dict(blueprint.layers)
        self.cuts: dict[str, Cut] = {}
        self.slims: dict[Result, _Slim] = {}
        self.outputs = _output_layers(blueprint)

    def visit(self, index: int) -> None:
        step = self.steps[index]
        inputs = [self.slims.get(result) for result in _inputs(step)]
        name = _name(step, self.full)
        if name in vocabulary.WEIGHTED:
            result = self._weighted(step, inputs[0], is_output=index in self.outputs)
        elif not any(inputs) or name == "size":
            result = None
        elif name in vocabulary.ARITHMETIC | {"cat", "concat", "expand_as"}:
            result = self._joined(step, name, inputs)
        else:
            result = self._passed(index, name, next(filter(None, inputs)))
        if result:
            self.slims[Result(index)] = result

    def _weighted(self, step: Step, source: _Slim | None, *, is_output: bool) -> _Slim | None:
        plan = self.full.layers[step.target]
        unit = "features" if plan.kind == "Linear" else "channels"
        into, out = plan.settings[f"in_{unit}"], plan.settings[f"out_{unit}"]
        columns = self._spread(step, source, into)
        rows = (True,) * out if is_output else self._first(out)
        sizes = {f"in_{unit}": sum(columns), f"out_{unit}": sum(rows)}
        groups = plan.settings.get("groups", 1)
        if groups == 1:
            self._cut(step, (rows, columns), sizes)
            return None if is_output else _Slim(rows)
        if not groups == into == out:
            raise self._refusal(step, "is a grouped convolution, and not a depthwise one")
        self._cut(step, (columns,), dict.fromkeys([*sizes, "groups"], sum(columns)))
        return source

    def _joined(self, step: Step, name: str, inputs: list[_Slim | None]) -> _Slim:
        slims = [each for each in inputs if each]
        if len(slims) < len(inputs):
            raise self._refusal(step, "joins slimmed channels with ones that must all stay")
        if name in ("cat", "concat"):
            if _argument(step, 1, "dim") != 1 or any(each.flattened for each in slims):
                raise self._refusal(step, "concatenates something other than channels")
            return _Slim(sum((each.kept for each in slims), ()))
        # A lone channel is broadcast.
        if len({(len(each.kept), sum(each.kept)) for each in slims if len(each.kept) > 1}) > 1:
            raise self._refusal(step, "would join unequal numbers of channels")
        return max(slims, key=lambda each: len(each.kept))

    def _passed(self, index: int, name: str, source: _Slim) -> _Slim:
        step = self.steps[index]
        if name in vocabulary.NORMS:
            kept = self._spread(
                step, source, self.full.layers[step.target].settings["num_features"]
            )
            self._cut(step, (kept,), {"num_features": sum(kept)})
            return source
        if _flattens(step, name, self.full):
            # A size written into the call would be wrong at this width.
            self.steps[index] = Step("call_method", "flatten", (step.args[0], 1), {})
            return replace(source, flattened=True)
        if name == "pad" and len(padding := _argument(step, 1, "pad")) == 6:
            before, after = (self._first(count) for count in padding[4:])
            narrower = (step.args[0], (*padding[:4], sum(before), sum(after)), *step.args[2:])
            self.steps[index] = replace(step, args=narrower)
            return _Slim(before + source.kept + after)
        if _leaves_channels(step, name):
            return source
        raise self._refusal(step, "depends on the number of channels")

    def _first(self, count: int) -> Kept:
        return tuple(i < max(1, round(count * self.width)) for i in range(count))

    def _spread(self, step: Step, source: _Slim | None, size: int) -> Kept:
        kept = source.kept if source else (True,)
        if size % len(kept):
            raise self._refusal(step, "does not act along the channels")
        return tuple(keep for keep in kept for _ in range(size // len(kept)))

    def _cut(self, step: Step, axes: tuple[Kept, ...], sizes: dict[str, int]) -> None:
        cut = tuple(_index(kept) for kept in axes)
        if self.cuts.setdefault(step.target, cut) != cut:
            raise self._refusal(step, "is used in two places that shrink differently")
        plan = self.full.layers[step.target]
        self.layers[step.target] = LayerPlan(plan.kind, plan.settings | sizes)

    def _refusal(self, step: Step, reason: str) -> ModelError:
        return ModelError(
            f"This network cannot be slimmed to width {self.width}: {step.target} {reason}. "
            "Change that part, or leave out widths."
        )


def _output_layers(blueprint: Blueprint) -> set[int]:
    """The weighted steps that no other follows: their channels are the classes."""
    reached = {len(blueprint.steps) - 1}
    for index, step in reversed(list(enumerate(blueprint.steps))):
        if index in reached and _name(step, blueprint) not in {*vocabulary.WEIGHTED, "size"}:
            reached |= {result.step for result in _inputs(step)}
    return reached


def _flattens(step: Step, name: str, blueprint: Blueprint) -> bool:
    if name == "Flatten":
        return blueprint.layers[step.target].settings == {"start_dim": 1, "end_dim": -1}
    if name == "flatten":
        return _argument(step, 1, "start_dim") == 1 and _argument(step, 2, "end_dim") in (None, -1)
    return name in ("view", "reshape") and len(_new_shape(step)) == 2


def _leaves_channels(step: Step, name: str) -> bool:
    match name:
        case "view" | "reshape":
            shape = _new_shape(step)
            return shape[2:] == (1, 1) and (isinstance(shape[1], Result) or shape[1] == -1)
        case "mean" | "sum" | "amax" | "squeeze" | "unsqueeze":
            axes = _argument(step, 1, "dim")
            return set(axes if isinstance(axes, tuple) else [axes]) <= {2, 3, -1, -2}
        case "getitem":
            return isinstance(step.args[1], tuple) and step.args[1][:2] == (slice(None),) * 2
        case "pad":
            return len(_argument(step, 1, "pad")) <= 4
    return name in vocabulary.PER_CHANNEL_LAYERS | vocabulary.PER_CHANNEL_CALLS


def _name(step: Step, blueprint: Blueprint) -> str:
    if step.op == "call_module":
        return blueprint.layers[step.target].kind
    return step.target.rpartition(".")[2]


def _inputs(step: Step) -> list[Result]:
    values: list[Any] = []
    fx.node.map_aggregate((step.args, step.kwargs), values.append)
    return [value for value in values if isinstance(value, Result)]


def _argument(step: Step, position: int, name: str) -> Any:
    return step.args[position] if position < len(step.args) else step.kwargs.get(name)


def _new_shape(step: Step) -> tuple[Any, ...]:
    first = _argument(step, 1, "shape")
    return first if isinstance(first, tuple) else step.args[1:]


def _index(kept: Kept) -> slice | list[int]:
    count = sum(kept)
    return slice(count) if all(kept[:count]) else [i for i, keep in enumerate(kept) if keep]

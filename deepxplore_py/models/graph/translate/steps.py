"""Translates a graph op by op, and trusts no op that it has not compared with the runtime's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.models.graph.ops import Unsupported

ANY = None
"""In place of a list of values: a number or a shape, which the rule takes as it comes."""

_TOLERANCE = 1e-4
_TYPES = (np.float32, np.float64, np.bool_)


@dataclass(frozen=True)
class Step:
    """One op of another framework's graph."""

    op: str
    attributes: Mapping[str, Any]
    inputs: Sequence[str]
    """An optional input that is left out has an empty name."""
    outputs: Sequence[str]
    native: Callable[[Sequence[Any]], list[np.ndarray]]
    """The op on its own runtime, from an array for each input to one for each output."""
    examples: Sequence[Any] = ()
    """The constant inputs, and arrays like the others."""
    shape: tuple[int, ...] = ()
    """Of the first output."""

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def run(self, x: np.ndarray) -> list[np.ndarray]:
        """The runtime's outputs for another first input, which is broadcast to its shape."""
        first, *others = self.examples
        return self.native([np.full(first.shape, x, first.dtype), *others])


@dataclass(frozen=True)
class Rule:
    """An op that may reach a proof, and the forms in which it may."""

    function: Callable[..., Tensor | list[Tensor]]
    """Takes the step and its inputs. Integers are shapes and axes, which come as lists."""
    attributes: Mapping[str, Collection[Any] | None] = field(default_factory=dict)
    operands: int = 1
    """How many of the first inputs may depend on the model's input."""
    optional: tuple[int, ...] = ()
    """The positions of inputs that may be left out."""


def translate(
    steps: Iterable[Step],
    rules: Mapping[str, Rule],
    arrays: Mapping[str, np.ndarray],
    source: str,
    output: str,
) -> Callable[[Tensor], Tensor]:
    """A torch function from `source` to `output`. `arrays` are the constants and one input.

    What does not depend on the input's values is worked out by the runtime, and needs no rule.
    """
    known: dict[str, Any] = {"": None, **arrays}
    varying, program, random = {source}, [], np.random.default_rng(0)
    for step in steps:
        if step.op in ("Shape", "Size") or varying.isdisjoint(step.inputs):
            results = step.native([known[name] for name in step.inputs])
            known.update(zip(step.outputs, results, strict=True))
            continue
        rule = _listed(step, rules, varying)
        trials = {name: _trial(known[name], random) for name in step.inputs if name in varying}
        examples = [trials.get(name, known[name]) for name in step.inputs]
        results = step.native(examples)
        step = replace(step, examples=examples, shape=results[0].shape)
        _compare(step, rule, results)
        known.update(zip(step.outputs, results, strict=True))
        varying.update(step.outputs)
        program.append((step, rule))

    def function(x: Tensor) -> Tensor:
        values = {source: x}
        for step, rule in program:
            if any(name in varying and name not in values for name in step.inputs):
                raise Unsupported(f"{step.op} of a by-product, such as a max-pool's indices")
            inputs = [
                values[name] if name in varying else _operand(known[name], x.device)
                for name in step.inputs
            ]
            values.update(zip(step.outputs, _apply(step, rule, inputs), strict=False))
        return values[output]

    return function


def _listed(step: Step, rules: Mapping[str, Rule], varying: set[str]) -> Rule:
    if step.op not in rules:
        raise Unsupported(step.op)
    rule = rules[step.op]
    for name, value in step.attributes.items():
        allowed = rule.attributes.get(name, ())
        if allowed is not ANY and value not in allowed:
            raise Unsupported(f"{step.op} with {name}={value!r}")
    if not varying.isdisjoint(step.inputs[rule.operands :]):
        raise Unsupported(f"{step.op} with weights or settings that depend on the input")
    return rule


def _trial(like: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Values of both signs and many sizes. A model's own may never leave one side of a kink."""
    values = random.standard_normal(like.shape) * 10 ** random.uniform(-1, 1, like.shape)
    return np.asarray(values > 0 if like.dtype == bool else values, like.dtype)


def _compare(step: Step, rule: Rule, results: Sequence[np.ndarray]) -> None:
    for array in (step.examples[0], results[0]):
        if array.dtype not in _TYPES:
            raise Unsupported(f"activations of type {array.dtype}")
    ours = _apply(step, rule, [_operand(array, torch.device("cpu")) for array in step.examples])
    for result, expected in zip(ours, results, strict=False):
        allowed = _TOLERANCE * np.abs(expected, dtype=float).max(
            initial=0, where=np.isfinite(expected)
        )
        if result.shape != expected.shape or not np.allclose(result, expected, 0, allowed):
            raise Unsupported(f"a form of {step.op} that its runtime computes in another way")


def _apply(step: Step, rule: Rule, inputs: Sequence[Any]) -> list[Tensor]:
    results = rule.function(step, *inputs)
    return [results] if isinstance(results, Tensor) else results


def _operand(array: np.ndarray | None, device: torch.device) -> Any:
    if array is None:
        return None
    return array.tolist() if array.dtype.kind in "iu" else torch.tensor(array, device=device)

"""A model from its raw input to its outputs, of which any part can be run on any values.

Tensors are numbered in the order in which they are computed, and 0 is the input in units.
A value has one row for each input, and a row has the shape that it has in one call.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

import torch
from torch import Tensor

from deepxplore_py.diagnose import formats
from deepxplore_py.diagnose.formats import Format
from deepxplore_py.diagnose.roles import Role, role_of
from deepxplore_py.models.intermediates import Intermediates, Kernel, Operation

Values = dict[int, Tensor]


@dataclass(eq=False, kw_only=True)
class Step:
    """An operation that depends on the input."""

    operation: Operation
    role: Role
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    constants: dict[int, Hashable]
    """The keys of its constant operands, by their position."""
    weighted: bool
    """Whether it multiplies by a matrix or a kernel of weights."""
    kernel: Kernel
    shaken: dict[int, Kernel] = field(default_factory=dict)
    """Its kernel with shaken weights, for each draw."""

    @property
    def name(self) -> str:
        return self.operation.name


@dataclass(frozen=True)
class Site:
    """What is known of a tensor."""

    step: Step | None
    shape: tuple[int, ...]
    """For one input."""
    dtype: torch.dtype
    format: Format | None
    repeats: tuple[int, int] = (0, 1)
    """Along which axis one call holds the same input several times, and how many times."""

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()

    @property
    def is_number(self) -> bool:
        """Whether its values can be compared with those of another format."""
        is_real = self.dtype.is_floating_point or bool(self.format and self.format.scale)
        return is_real and self.size > 0


class Program:
    def __init__(
        self, graph: Intermediates, preprocess: Callable[[Tensor], Tensor], x: Tensor
    ) -> None:
        """`x` is one input in units."""
        self.graph, self.constants = graph, dict(graph.constants)
        self._folded: dict[Hashable, Operation] = {}
        self._formats: dict[Hashable, Format | None] = {}
        self.sites = [Site(None, tuple(x.shape), x.dtype, formats.FLOAT32)]

        def prepare(x: Tensor) -> list[Tensor]:
            return [preprocess(x).repeat_interleave(graph.batch, 0)]

        raw = object()
        first = Operation(
            name="input",
            kind="preprocessing",
            inputs=(raw,),
            outputs=(graph.input,),
            bind=lambda _: prepare,
        )
        numbers: dict[Hashable, int] = {raw: 0}
        values = [x]
        for operation in [first, *_needed(graph)]:
            self._add(operation, numbers, values)
        self.outputs = [numbers[key] for key in graph.outputs if key in numbers]
        self.outputs = [i for i in dict.fromkeys(self.outputs) if self.sites[i].is_number]

    def _add(
        self, operation: Operation, numbers: dict[Hashable, int], values: list[Tensor]
    ) -> None:
        fixed = {i: key for i, key in enumerate(operation.inputs) if key not in numbers}
        inputs = tuple(numbers[key] for key in operation.inputs if key in numbers)
        kernel = operation.bind({i: self.constants[key] for i, key in fixed.items()})
        results = [y.contiguous() for y in kernel(*(values[i] for i in inputs))]
        role = role_of(operation.kind)
        if not inputs or role == "shape":
            self.constants.update(zip(operation.outputs, results, strict=True))
            self._folded.update({} if inputs else dict.fromkeys(operation.outputs, operation))
            return
        matrix = any(self.constants[key].ndim > 1 for key in fixed.values())
        step = Step(
            operation=operation,
            role=role,
            inputs=inputs,
            outputs=tuple(range(len(values), len(values) + len(results))),
            constants=fixed,
            weighted=role == "product" and (matrix or operation.hides_weights),
            kernel=kernel,
        )
        for key, y in zip(operation.outputs, results, strict=True):
            numbers[key] = len(values)
            values.append(y)
            form = formats.declared(y.dtype, self.graph.integers.get(key))
            if form is formats.FLOAT32 and role in ("activation", "softmax", "round"):
                form = formats.WHOLE if role == "round" else formats.CURVED
            axis, times = repeats = _repeats(y, self.graph.batch)
            shape = tuple(n // times if i == axis else n for i, n in enumerate(y.shape))
            self.sites.append(Site(step, shape, y.dtype, form, repeats))

    def append(self, kind: str, function: Callable[[Tensor], Tensor]) -> None:
        """End with one more step, from the one output to numbers of the same shape."""
        (end,) = self.outputs
        site = self.sites[end]

        def kernel(y: Tensor) -> list[Tensor]:
            return [function(site.format.real(y) if site.format else y)]

        operation = Operation(
            name=self.step(end).name, kind=kind, inputs=(), outputs=(), bind=lambda _: kernel
        )
        step = Step(
            operation=operation,
            role=role_of(kind),
            inputs=(end,),
            outputs=(len(self.sites),),
            constants={},
            weighted=False,
            kernel=kernel,
        )
        self.sites.append(replace(site, step=step, dtype=torch.float32, format=formats.CURVED))
        self.outputs = [*step.outputs]

    def step(self, tensor: int) -> Step:
        step = self.sites[tensor].step
        assert step
        return step

    def origin(self, tensor: int) -> int:
        """The tensor of which this one is merely a rearranged, rounded or widened copy."""
        while tensor and self.step(tensor).role in ("move", "cast"):
            tensor = self.step(tensor).inputs[0]
        return tensor

    def between(self, known: Collection[int], wanted: Iterable[int]) -> list[Step]:
        """The steps that lead from some tensors to others, in order."""
        steps: dict[int, Step] = {}
        pending = list(wanted)
        while pending:
            if (tensor := pending.pop()) in known or tensor == 0:
                continue
            if (step := self.step(tensor)).outputs[0] not in steps:
                steps[step.outputs[0]] = step
                pending += step.inputs
        return [steps[first] for first in sorted(steps)]

    def run(self, values: Values, wanted: Iterable[int]) -> Values:
        """Add the wanted tensors to the values, with those on the way to them."""
        for step in self.between(values, wanted):
            self.call(step, values)
        return values

    def call(self, step: Step, values: Values, kernel: Kernel | None = None) -> None:
        rows = zip(*(values[i].contiguous() for i in step.inputs), strict=True)
        results = zip(*((kernel or step.kernel)(*row) for row in rows), strict=True)
        for tensor, column in zip(step.outputs, results, strict=True):
            values.setdefault(tensor, torch.stack(column))

    def real(self, tensor: int, stored: Tensor) -> Tensor:
        """A tensor's value as float32 numbers, with one input in each row."""
        site = self.sites[tensor]
        axis, times = site.repeats
        stored = stored if times == 1 else stored.narrow(axis + 1, 0, site.shape[axis])
        stored = stored if site.shape else stored[:, None]
        return site.format.real(stored) if site.format else stored.float()

    def stored(self, tensor: int, real: Tensor) -> Tensor:
        """The inverse of `real`."""
        site = self.sites[tensor]
        axis, times = site.repeats
        real = real.reshape(len(real), *site.shape)
        real = real if times == 1 else torch.cat([real] * times, axis + 1)
        return site.format.stored(real, site.dtype) if site.format else real.to(site.dtype)

    def operands(self, step: Step) -> dict[int, Tensor]:
        return {i: self.constants[key] for i, key in step.constants.items()}

    def weight_formats(self, keys: Iterable[Hashable]) -> list[Format]:
        """The formats of some constants, and of those that they were computed from."""
        found: list[Format] = []
        for key in keys:
            found += filter(None, [self._format(key)])
            found += self.weight_formats(self._folded[key].inputs if key in self._folded else ())
        return found

    def shaken_kernel(self, step: Step, draw: int) -> Kernel:
        """A step's kernel with each weight moved by one place in its format."""
        if not self.weight_formats(step.constants.values()):
            return step.kernel
        if draw not in step.shaken:
            generator = torch.Generator().manual_seed(1000 * step.outputs[0] + draw)
            moved = {i: self._shaken(key, generator) for i, key in step.constants.items()}
            step.shaken[draw] = step.operation.bind(moved)
        return step.shaken[draw]

    def _format(self, key: Hashable) -> Format | None:
        if key not in self._formats:
            form = formats.of_weights(self.constants[key], self.graph.integers.get(key))
            # What was widened or moved has been rounded once, not twice.
            sources = self.weight_formats(self._folded[key].inputs if key in self._folded else ())
            is_new = form and form.bits < min((other.bits for other in sources), default=64)
            self._formats[key] = form if is_new else None
        return self._formats[key]

    def _shaken(self, key: Hashable, generator: torch.Generator) -> Tensor:
        value, form = self.constants[key], self._format(key)
        if (operation := self._folded.get(key)) and self.weight_formats(operation.inputs):
            moved = {i: self._shaken(own, generator) for i, own in enumerate(operation.inputs)}
            value = operation.bind(moved)()[operation.outputs.index(key)].contiguous()
        return form.shaken(value, generator) if form else value


def depth(steps: Iterable[Step]) -> int:
    """The most weighted steps on any one path through some steps."""
    depths: dict[int, int] = {}
    for step in steps:
        own = step.weighted + max(depths.get(i, 0) for i in step.inputs)
        depths.update(dict.fromkeys(step.outputs, own))
    return max(depths.values(), default=0)


def rows_of(values: Mapping[int, Tensor], rows: Tensor | slice) -> Values:
    return {tensor: value[rows] for tensor, value in values.items()}


def _needed(graph: Intermediates) -> list[Operation]:
    """The operations that the outputs depend on, in the graph's order as far as that is valid."""
    makers = {key: i for i, own in enumerate(graph.operations) for key in own.outputs}
    needs: dict[int, set[int]] = {}
    pending = [makers[key] for key in graph.outputs if key in makers]
    while pending:
        if (i := pending.pop()) not in needs:
            needs[i] = {makers[key] for key in graph.operations[i].inputs if key in makers}
            pending += needs[i]
    sorter, ready, order = TopologicalSorter(needs), list[int](), []
    sorter.prepare()
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], reverse=True)
        order.append(ready.pop())
        sorter.done(order[-1])
    return [graph.operations[i] for i in order]


def _repeats(y: Tensor, batch: int) -> tuple[int, int]:
    for axis, length in enumerate(y.shape if batch > 1 else ()):
        if length and length % batch == 0:
            first, *others = y.double().chunk(batch, axis)
            if all((other - first).norm() <= 1e-3 * first.norm() for other in others):
                return axis, batch
    return 0, 1

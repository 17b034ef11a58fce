"""How large an error the number formats of some steps explain.

No rule for each operator is needed. Every rounded weight and tensor is moved by one place in its
format, in a random direction, and the runtime itself shows what that does to the result.
"""

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from deepxplore_py.diagnose.formats import FLOAT32, WHOLE, Format
from deepxplore_py.diagnose.program import Program, Step, Values

HIDDEN_NOISE = 1e-3
"""The share of its power by which a layer errs whose 8-bit weights cannot be read."""


def formats_in(program: Program, steps: Sequence[Step]) -> list[Format]:
    """Every format to which some steps round."""
    found = [FLOAT32]
    for step in steps:
        found += program.weight_formats(step.constants.values())
        found += filter(None, (program.sites[i].format for i in step.outputs))
        found += [WHOLE] * (step.operation.rounds_input or step.operation.hides_weights)
    return found


def coarsest(found: Sequence[Format]) -> Format:
    return min(found, key=lambda form: form.bits)


def noise(
    program: Program, values: Values, known: Collection[int], target: int, loose: Collection[int]
) -> float:
    """The mean square that rounding adds to a target, on the way from some known tensors.

    `values` holds all tensors on that way. Those in `loose` are known only to within their format.
    """
    site, steps = program.sites[target], program.between(known, [target])
    exact = program.real(target, values[target])
    # The fewer the results, the less one draw tells.
    draws = 1 if site.size > 4096 else 3 if site.size > 64 else 8
    total = 0.0
    for draw in range(draws if steps else 0):
        generator = torch.Generator().manual_seed(draw)

        def shake(tensor: int, value: Tensor, generator: torch.Generator = generator) -> Tensor:
            form = program.sites[tensor].format
            return form.shaken(value, generator) if form and tensor != target else value

        moved = {i: shake(i, values[i]) if i in loose else values[i] for i in known}
        for step in steps:
            given = {i: moved[i] for i in step.inputs}
            if step.operation.rounds_input:
                given = {i: _shaken_in_8_bits(value, generator) for i, value in given.items()}
            program.call(step, given, program.shaken_kernel(step, draw))
            # Moving or widening a tensor does not round it again.
            rounds = step.role != "move" and not _widens(program, step)
            moved |= {i: shake(i, given[i]) if rounds else given[i] for i in step.outputs}
        total += power(program.real(target, moved[target]) - exact) / (12 * draws)
    hidden = sum(step.operation.hides_weights for step in steps) * HIDDEN_NOISE * power(exact)
    return total + hidden + (site.format.noise(exact) if site.format else 0.0)


def saturation(
    program: Program, values: Values, known: Collection[int], target: int, loose: Collection[int]
) -> float:
    """A bound on the mean square that comes from tensors on the way that were cut to a range."""
    moved, changed = {i: values[i] for i in known}, False

    def release(tensors: Iterable[int]) -> None:
        nonlocal changed
        for i in tensors:
            value, form = moved.get(i, values[i]), program.sites[i].format
            is_open = i != target and not _is_bounded(program, i)
            moved[i] = form.unsaturated(value) if form and is_open else value
            changed = changed or not (moved[i] is value or torch.equal(moved[i], value))

    release(loose)
    for step in program.between(known, [target]):
        if changed:
            program.call(step, moved)
        release(step.outputs)
    if not changed:
        return 0.0
    return power(program.real(target, moved[target]) - program.real(target, values[target]))


def power(x: Tensor) -> float:
    """The mean square of the finite values."""
    result = float(torch.linalg.vector_norm(x)) ** 2 / x.numel()
    return result if result < torch.inf else float(x.nan_to_num(0, 0, 0).double().square().mean())


def _is_bounded(program: Program, tensor: int) -> bool:
    """Whether it comes from a function whose values end where their range does."""
    tensor = program.origin(tensor)
    kind = program.step(tensor).operation.kind.lower() if tensor else ""
    return kind.endswith(("sigmoid", "logistic", "tanh", "softmax"))


def _widens(program: Program, step: Step) -> bool:
    before, after = program.sites[step.inputs[0]].format, program.sites[step.outputs[0]].format
    return step.role == "cast" and bool(before and after and after.bits > before.bits)


def _shaken_in_8_bits(value: Tensor, generator: torch.Generator) -> Tensor:
    if not value.is_floating_point():
        return value
    step = value.abs().amax(tuple(range(1, value.ndim)), keepdim=True) / 127
    return Format("int8", 8, step=step).shaken(value, generator)

"""From a model to its program, and whether that program does what the model's runtime does."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from deepxplore_py.diagnose.pairs import Pair
from deepxplore_py.diagnose.program import Program
from deepxplore_py.diagnose.rounding import noise, power
from deepxplore_py.models import Model
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.models.runtime import reason
from deepxplore_py.spaces import units

REGROUPED = 1e-7
"""The share of their power by which answers may move when float32 kernels are run apart."""


class Unreadable(Exception):
    """Why two models' layers cannot be compared, in a sentence."""


def open_program(model: Model, x: Tensor) -> Program:
    """`x` is one raw input."""
    read = model.runtime.intermediates() if isinstance(model, Adapter) else None
    if not read:
        raise Unreadable(f"The layers of {model.name} cannot be read: it only gives answers.")
    try:
        x = units(x)
        program = Program(read(model.preprocess(x)), model.preprocess, x.cpu())
    except Exception as error:
        raise Unreadable(f"The layers of {model.name} cannot be read: {reason(error)}.") from error
    if not program.outputs:
        raise Unreadable(f"The layers of {model.name} cannot be followed to its outputs.")
    if len(program.outputs) > 1:  # Only the head that is tested counts, if it is one of them.
        answer, values = _answers(model, x.cpu()), program.run({0: x.cpu()[None]}, program.outputs)
        distances = {
            power(program.real(i, values[i]).flatten(1) - answer): i
            for i in program.outputs
            if program.sites[i].size == answer.shape[1]
        }
        program.outputs = [distances[min(distances)]] if distances else program.outputs
    return program


def unlike_runtime(
    pair: Pair, models: Sequence[Model], outputs: Sequence[list[int]], x: Tensor
) -> Iterator[str]:
    """Say if a runtime, which fuses layers, does not answer as they do one by one."""
    for program, model, (end, *others) in zip(
        (pair.baseline, pair.candidate), models, outputs, strict=True
    ):
        real = _answers(model, x)
        if others or program.sites[end].size != real.shape[1]:
            continue
        apart = program.real(end, program.run({0: x[:, None]}, [end])[end]).flatten(1)
        if (error := power((real - apart).nan_to_num(1e9))) <= REGROUPED * power(real):
            continue
        if error > 20 * noise(program, program.run({0: x[:, None]}, [end]), [0], end, []):
            yield (
                f"The runtime of {model.name} does not answer as its layers do one by one. If it "
                "has signed 8-bit weights, their products may saturate on this processor: quantise "
                "to unsigned weights, or with reduce_range."
            )


def _answers(model: Model, x: Tensor) -> Tensor:
    assert isinstance(model, Adapter)
    # One at a time, since dynamic quantisation takes its ranges from the whole batch.
    rows = model.preprocess(x.to(model.example.device)).split(1)
    return torch.cat([model.runtime.run(row).cpu() for row in rows])

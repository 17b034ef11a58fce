"""A build may present its scores in another way than its baseline, and still be sound."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from deepxplore_py.diagnose.pairs import Pair, squeezed
from deepxplore_py.diagnose.program import Program
from deepxplore_py.models import Model


def align(pair: Pair, models: Sequence[Model], x: Tensor) -> bool:
    """Add what makes both programs end alike. False if they differ, and nothing can be added."""
    programs, kinds = (pair.baseline, pair.candidate), [model.kind for model in models]
    if any(len(program.outputs) > 1 for program in programs):
        return kinds[0] == kinds[1]
    outputs = [_outputs(program, x) for program in programs]
    shape = pair.baseline.sites[pair.baseline.outputs[0]].shape
    if len(squeezed(shape)) > 1:
        return kinds[0] == kinds[1]
    for program, model, own, other in zip(programs, models, outputs, outputs[::-1], strict=True):
        axis = _axis(program)
        if model.reading.order:  # The models name their classes, and those names count.
            order = own.new_tensor(model.reading.order).long()
            program.append("select", partial(torch.index_select, dim=axis, index=order))
        if model.kind != "logits":
            continue
        if "probabilities" in kinds and _is_shared(model, own):
            program.append("softmax", partial(torch.softmax, dim=axis))
        elif "probabilities" in kinds:
            program.append("sigmoid", Tensor.sigmoid)
        elif _are_logs(other) and not _are_logs(own):
            program.append("log_softmax", partial(torch.log_softmax, dim=axis))
    return True


def scores(program: Program, output: int) -> int:
    """The tensor behind an output's softmax, which would hide all but the largest errors."""
    tensor = output
    while tensor and (step := program.step(tensor)).role in ("move", "cast", "softmax"):
        tensor = step.inputs[0]
        output = tensor if step.role == "softmax" else output
    return output


def _outputs(program: Program, x: Tensor) -> Tensor:
    (end,) = program.outputs
    return program.real(end, program.run({0: x[:, None]}, [end])[end]).flatten(1)


def _axis(program: Program) -> int:
    shape = program.sites[program.outputs[0]].shape
    return max(range(len(shape)), key=shape.__getitem__, default=0)


def _is_shared(model: Model, logits: Tensor) -> bool:
    """Whether the model's scores depend only on the differences between its logits."""
    if logits.shape[1] != model.outputs:  # One logit stands for two classes.
        return False
    return torch.allclose(model.scores(logits), model.scores(logits + 1), atol=0.1)


def _are_logs(outputs: Tensor) -> bool:
    return outputs.shape[1] > 1 and bool((outputs.logsumexp(1).abs() < 0.05).all())

"""Learn how to call a model by trying it on a few inputs. Nothing here depends on timing."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.batching import batch_size
from deepxplore_py.data import Dataset
from deepxplore_py.errors import ModelError
from deepxplore_py.models.adapter import Adapter, WhiteboxAdapter
from deepxplore_py.models.base import ModelInfo
from deepxplore_py.models.runtime import ALL, Runtime, agree, reason
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.spaces import Preprocess, Space, units
from deepxplore_py.tasks import Evidence, Reading, Regress
from deepxplore_py.tasks.decoders import Decoder

PROBES = 8
CACHE_FLOATS = 2_600_000
"""Activations per call that keep a CPU in its cache."""
CPU_BYTES = 600_000_000
GPU_SHARE = 0.25
"""The memory that one call may take."""
BYTES_PER_FLOAT = 12
"""What a backward pass needs for each activation."""


def probes(data: Dataset, device: torch.device) -> Tensor:
    """Inputs from across the data, in units. If it can be, the last is made up, to differ."""
    x = units(data.spread(PROBES).batch(slice(None)))
    other = data.space.unlike(x)[:1]
    return torch.cat([x[: PROBES - len(other)], other]).to(device)


@dataclass(frozen=True, kw_only=True)
class Opened:
    """A runtime that is seen to take the inputs."""

    runtime: Runtime
    spec: ModelSpec
    info: ModelInfo
    preprocess: Preprocess
    heads: dict[str, Tensor]
    """Each output on each probe alone."""
    decoder: Decoder | None = None
    notes: tuple[str, ...] = ()


def adapt(opened: Opened, head: str, space: Space, x: Tensor) -> Adapter:
    """A model of one head. Until it is given a task, its outputs are plain values."""
    runtime, name, notes = opened.runtime, opened.info.name, [*opened.notes]
    parts = [own for key, own in opened.heads.items() if head in (key, ALL) and own.numel()]
    alone = torch.cat([part.reshape(len(x), -1).float() for part in parts], 1).to(x.device)
    # A logit of -inf is a class that is ruled out.
    answered = alone.amax(1).isfinite().nonzero()[:, 0]
    if not len(answered):
        raise ModelError(
            "It returns NaN or infinity. Check its weights, and that range=, mean= and std= are "
            "those it was trained with."
        )
    rows = answered[torch.arange(len(x)) % len(answered)]
    x, alone, runtime.head = opened.preprocess(x[rows]), alone[rows].nan_to_num(neginf=-1e30), head
    runtime.fit(x)
    notes += [f"{name}'s {note}." for note in runtime.notes]
    outputs, again = (runtime.run(x).to(x.device).nan_to_num(neginf=-1e30) for _ in range(2))
    if not agree(again, outputs, 1e-5):
        raise ModelError(
            "It gives different answers to the same input, even in evaluation mode, so no finding "
            "could be reproduced. Turn off its dropout or noise (look for training=True)."
        )
    if not (independent := agree(alone, outputs, runtime.rounding)):
        notes.append(f"{name}'s answers depend on the batch, so it sees one input at a time.")
    try:
        tracer = runtime.tracer(x)
    except Exception as error:
        tracer = None
        notes.append(f"{name} has no gradients or neurons, so it only judges: {reason(error)}.")
    floats = max(tracer.floats if tracer else 12 * x[0].numel(), space.size)
    settings: dict[str, Any] = {
        "info": opened.info,
        "spec": opened.spec,
        "runtime": runtime,
        "space": space,
        "preprocess": opened.preprocess,
        "evidence": Evidence(
            model=name,
            outputs=alone.cpu(),
            shape=tuple((parts[0] if len(parts) == 1 else alone).shape[1:]),
            parts=tuple(tuple(part.shape[1:]) for part in parts),
            decoder=opened.decoder,
            ending=tracer.ending if tracer else None,
            transparent=bool(tracer and tracer.layers),
            step=runtime.step,
            stated=opened.spec.output,
            task=runtime.task,
            class_names=runtime.class_names,
        ),
        "task": Regress(),
        "reading": Reading(),
        "outputs": alone.shape[1],
        "batch_size": _batch_size(floats, x.device) if independent else 1,
        "example": x,
        "notes": tuple(notes),
    }
    return WhiteboxAdapter(tracer=tracer, **settings) if tracer else Adapter(**settings)


def _batch_size(floats: int, device: torch.device) -> int:
    wanted, memory = batch_size(floats, CACHE_FLOATS, least=8, most=2048), CPU_BYTES
    if device.type == "cuda":
        # Of its whole memory, not of what is free now, so that a run can be repeated.
        total = torch.cuda.get_device_properties(device).total_memory
        wanted, memory = 16384, int(GPU_SHARE * total)
    return batch_size(BYTES_PER_FLOAT * floats, memory, most=wanted)

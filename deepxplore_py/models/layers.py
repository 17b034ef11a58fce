"""Which of a network's calls are layers of neurons. The rule is the same in every framework."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepxplore_py.models.base import Activations, Layer
from deepxplore_py.models.runtime import agree
from deepxplore_py.tasks.reading import Ending

SOFTMAXES = ("softmax", "log_softmax")


@dataclass(frozen=True)
class Call:
    """An activation, a pooling or a softmax, with its values in a trial run."""

    kind: str
    name: str
    axis: int
    """Where its channels are."""
    input: Tensor
    output: Tensor


@dataclass(frozen=True, kw_only=True)
class LayerMap:
    """The layers are the calls in `axes`, then the logits, then the ending if there is one."""

    axes: dict[int, int]
    """The channel axis of each call that is a layer, by its position among the calls."""
    last: int | None
    """The position of the final softmax, log_softmax or sigmoid, whose input is the logits."""
    ending: Ending | None
    layers: tuple[Layer, ...]
    floats: int
    """The values in all layers for one input."""


def map_layers(calls: Sequence[Call], outputs: Tensor) -> LayerMap:
    endings = [i for i, call in enumerate(calls) if _is_ending(call, outputs)]
    last = endings[-1] if endings else None
    logits = outputs if last is None else calls[last].input.reshape(outputs.shape).float()
    sites = {
        i: call
        for i, call in enumerate(calls)
        if i != last and call.kind not in SOFTMAXES and call.output.shape[:1] == (len(outputs),)
    }
    # Logits that come straight from an activation or a pooling are one layer, not two.
    if sites and torch.equal(sites[max(sites)].output.reshape(len(logits), -1).float(), logits):
        del sites[max(sites)]
    sizes = [(c.name, c.output.shape[c.axis] if c.output.ndim > 1 else 1) for c in sites.values()]
    sizes.append(("logits", outputs.shape[1]))
    sizes += [] if last is None else [(calls[last].kind, outputs.shape[1])]
    return LayerMap(
        axes={i: call.axis for i, call in sites.items()},
        last=last,
        ending=None if last is None else _ending(calls[last], outputs),
        layers=_numbered(sizes),
        floats=sum(call.output[0].numel() for call in sites.values()),
    )


def _is_ending(call: Call, outputs: Tensor) -> bool:
    """Whether the outputs are the probabilities that the call makes of its input, or their log."""
    if call.input.numel() != outputs.numel():
        return False
    logits = call.input.reshape(outputs.shape).float()
    if call.kind == "sigmoid":
        return bool((logits.sigmoid() - outputs).abs().max() <= 1e-2 * outputs.abs().max())
    probabilities = outputs if outputs.min() >= 0 else outputs.exp()
    return call.kind in SOFTMAXES and agree(probabilities, logits.softmax(1), 1e-2)


def _ending(call: Call, outputs: Tensor) -> Ending:
    """By the outputs, since a model may take the log of its softmax, or the reverse."""
    if call.kind == "sigmoid":
        return "sigmoid"
    return "softmax" if outputs.min() >= 0 else "log_softmax"


def _numbered(sizes: Sequence[tuple[str, int]]) -> tuple[Layer, ...]:
    seen: Counter[str] = Counter()
    layers = []
    for name, size in sizes:
        seen[name] += 1
        layers.append(Layer(name if seen[name] == 1 else f"{name}#{seen[name]}", size))
    return tuple(layers)


def side_by_side(pooled: Sequence[Tensor]) -> Activations:
    """Activations from each layer's (N, size) means, (N, 1) low and (N, 1) high in turn."""
    means = pooled[::3]
    if len(means) == 1:
        return Activations(*torch.broadcast_tensors(*pooled))
    bounds = (
        torch.cat([bound.expand_as(mean) for bound, mean in zip(side, means, strict=True)], 1)
        for side in (pooled[1::3], pooled[2::3])
    )
    return Activations(torch.cat(list(means), 1), *bounds)

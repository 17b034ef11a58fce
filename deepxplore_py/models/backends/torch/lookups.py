"""Whether a torch module looks its input up in an embedding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn

from deepxplore_py.errors import ModelError
from deepxplore_py.models.backends.tokens import REFUSAL, Operation, refuse_token_ids


def fx_operations(graph: fx.Graph) -> Iterator[Operation]:
    for node in graph.nodes:
        yield getattr(node.target, "__name__", "").split(".")[0], node.all_input_nodes, [node]


def refuse_lookups(module: nn.Module, batch: int, shape: Sequence[int]) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        graph = module.inlined_graph
        source = [value.unique() for value in graph.inputs()][1]
        refuse_token_ids(source, shape, map(_scripted, graph.nodes()))
    elif tables := [m for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]:
        # Unlike positions and token types, which are looked up as well.
        ids = 1 - torch.arange(torch.Size(shape).numel(), device=tables[0].weight.device) % 2
        ids, seen = ids.reshape(1, *shape).expand(batch, *shape), []

        def note(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            seen.append(torch.equal(args[0].flatten().long(), ids.flatten()))

        hooks = [table.register_forward_pre_hook(note) for table in tables]
        with suppress(Exception), torch.no_grad():
            module(ids.clone())
        for hook in hooks:
            hook.remove()
        if any(seen):
            raise ModelError(REFUSAL)


def _scripted(node: Any) -> Operation:
    inputs, outputs = ([v.unique() for v in side] for side in (node.inputs(), node.outputs()))
    return node.kind().removeprefix("aten::"), inputs, outputs

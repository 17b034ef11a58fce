"""PyTorch's files: exported programs, TorchScript and checkpoints."""

import argparse
import pickle
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.tokens import refuse_token_ids
from deepxplore_py.models.backends.torch.lookups import fx_operations
from deepxplore_py.models.backends.torch.runtime import TorchRuntime, twin_tracer
from deepxplore_py.models.runtime import Runtime, Tracer, padded, pick, reason
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.modes import without_cudnn

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    *(
        (example.__reduce__()[0], f"numpy.{core}.multiarray.{maker}")
        for example, maker in ((np.float64(), "scalar"), (np.empty(0), "_reconstruct"))
        for core in ("core", "_core")  # NumPy 1 and NumPy 2.
    ),
    np.dtype,
    np.ndarray,
    *(type(np.dtype(kind)) for kind in "?bBhHiIlLqQefd"),
]
"""What training scripts store beside the weights: their arguments, and NumPy's numbers."""


def load_exported(spec: ModelSpec, device: torch.device) -> Runtime:
    from torch.export.passes import move_to_device_pass

    with Path(spec.source).open("rb") as file, warnings.catch_warnings(action="ignore"):
        program = move_to_device_pass(torch.export.load(file), device)
    nodes = {node.name: node for node in program.graph.nodes}
    inputs = [s.arg for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT"]
    tensors = [nodes[each.name] for each in inputs if not hasattr(each, "value")]
    for node in tensors:
        refuse_token_ids(node, _lengths(node.meta["val"])[1:], fx_operations(program.graph))
    if len(tensors) != 1:
        raise ModelError(f"It takes {len(tensors)} inputs. Export it with just one.")
    if any("batch_norm" in node.name and node.args[5:6] == (True,) for node in nodes.values()):
        raise ModelError("It was exported in training mode. Call model.eval(), and export again.")
    module: nn.Module = program.module(check_guards=False)
    example = tensors[0].meta["val"]
    if program.call_spec.in_spec != pytree.tree_structure(((example,), {})):
        module = _Positional(module, inputs, program.call_spec.in_spec)
    batch, *shape = _lengths(example)
    most = None
    if batch is None:
        size = example.shape[0].node.expr
        bounds = program.range_constraints[size]
        if not size.is_symbol:  # Such as 2 * n, which has gaps between its bounds.
            least = {n: max(program.range_constraints[n].lower, 2) for n in size.free_symbols}
            batch = int(size.subs(least))
        elif bounds.lower > 2:  # Torch lets a batch of one pass a least size of two.
            batch = int(bounds.lower)
        elif bounds.upper < 2**31:
            most = int(bounds.upper)
    runtime = TorchRuntime(module, device, batch)
    runtime.shape, runtime.most, runtime.dtype = tuple(shape), most, example.dtype
    if example.dtype in (torch.uint8, torch.float64):
        runtime.expect(np.uint8 if example.dtype == torch.uint8 else np.float64)
    return runtime


def _lengths(example: Tensor) -> list[int | None]:
    return [n if isinstance(n, int) else None for n in example.shape]


class _Positional(nn.Module):
    """A program that takes its tensor by keyword, in a container, or beside constants."""

    def __init__(self, program: nn.Module, inputs: list[Any], structure: Any) -> None:
        super().__init__()
        self.program, self._inputs, self._structure = program, inputs, structure

    def train(self, mode: bool = True) -> Self:
        return self  # An exported program has its mode built in.

    def forward(self, x: Tensor) -> Any:
        leaves = [getattr(each, "value", x) for each in self._inputs]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return self.program(*args, **kwargs)


def load_script(spec: ModelSpec, device: torch.device) -> Runtime:
    with warnings.catch_warnings(action="ignore"):  # Its deprecation is not for our users to mend.
        return ScriptRuntime(torch.jit.load(spec.source, map_location=device), device)


class ScriptRuntime(TorchRuntime):
    """TorchScript hides its calls from Python, so a recording of one run stands in for them."""

    def call(self, x: Tensor, memory_format: torch.memory_format) -> Any:
        # The optimiser rewrites the graph after a few calls, which changes the rounding.
        with torch.jit.optimized_execution(False):
            return super().call(x, memory_format)

    def tracer(self, x: Tensor) -> Tracer:
        from torch.fx.experimental.proxy_tensor import make_fx

        def call(batch: Tensor) -> Tensor:
            return pick(self.module(batch), self.head)

        size = self.batch or 1
        with torch.jit.optimized_execution(False), without_cudnn():
            recording = make_fx(call)(padded(x, size)[:size].to(self.dtype).contiguous())
        for node in recording.graph.find_nodes(
            op="call_function", target=torch.ops.aten.view.default
        ):
            node.target = torch.ops.aten.reshape.default  # A view may not fit a batch's strides.
        recording.recompile()
        return twin_tracer(TorchRuntime(recording, x.device, size), self, x)


def load_once_for_all(spec: ModelSpec, device: torch.device) -> Runtime:
    from deepxplore_py.models.once_for_all import OnceForAll

    if spec.lam is None:
        raise ModelError("Choose its trade-off, from lam=0 (accurate) to lam=1 (robust).")
    module = OnceForAll.load(Path(spec.source)).at(spec.lam, width=spec.width or 1.0)
    return TorchRuntime(module, device)


def refuse_checkpoint(spec: ModelSpec, device: torch.device) -> Runtime:
    _read(Path(spec.source))  # A damaged file, or a whole pickled model, has its own message.
    raise ModelError(
        "It is a checkpoint, which holds weights but not the network's code. Write a function "
        f"that builds the network, and pass net.py:build,weights={spec.source}"
    )


def load_weights(module: nn.Module, path: Path) -> None:
    """Fill a module from a checkpoint, wherever in it the weights lie and whatever their prefix."""
    wanted = set(module.state_dict())
    found = {key: _unprefixed(state, wanted) for key, state in _state_dicts(_read(path), "")}
    if not found:
        raise ModelError(
            f"{path} holds no weights. Save them with torch.save(net.state_dict(), …)."
        )
    most = max(len(wanted & set(state)) for state in found.values())
    best = [key for key, state in found.items() if len(wanted & set(state)) == most]
    best = [key for key in best if key in _USUAL_KEYS] or best
    if len(best) > 1 and most:
        raise ModelError(
            f"{path} holds several sets of weights that fit: {', '.join(best)}. "
            "Load the one that you mean in the factory, and drop weights=."
        )
    try:
        module.load_state_dict(found[best[0]])
    except RuntimeError as error:
        raise ModelError(
            f"The weights in {path} do not fit the network: {reason(error)}. "
            "Build the network that they were saved from."
        ) from error


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return require("safetensors.torch", "hf").load_file(path)
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is not a checkpoint of plain tensors, and other pickles can run code. If you "
            "trust it, load it in the factory with torch.load(FILE, weights_only=False)."
        ) from error


def _state_dicts(value: Any, key: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if isinstance(value, Mapping):
        if tensors := {k: v for k, v in value.items() if isinstance(k, str) and torch.is_tensor(v)}:
            yield key, tensors
        for name, part in value.items():
            yield from _state_dicts(part, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for position, part in enumerate(value):
            yield from _state_dicts(part, f"{key}[{position}]")


def _unprefixed(state: dict[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    """Without the prefix that a wrapper, such as DataParallel or torch.compile, put on each key."""
    while wanted.isdisjoint(state) and len({key.partition(".")[0] for key in state}) == 1:
        if not all("." in key for key in state):
            break
        state = {key.partition(".")[2]: value for key, value in state.items()}
    return state

"""The once-for-all network: its conditioned forward pass, its plain forms and its file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from deepxplore_py.data.archives import open_npz
from deepxplore_py.errors import DataError, ModelError, RunError, UsageError
from deepxplore_py.models.once_for_all.blueprint import Blueprint
from deepxplore_py.models.once_for_all.conditioning import CODE_SIZE, Condition, ConditionalNorm
from deepxplore_py.models.once_for_all.slimming import Cut, slim
from deepxplore_py.models.once_for_all.tracing import trace
from deepxplore_py.models.once_for_all.vocabulary import NORMS

LAMBDAS = (0.0, 0.1, 0.2, 0.3, 0.4, 1.0)
SUFFIX = ".oat"
_FORMAT = 1
_DAMAGE = (AttributeError, DataError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError)


@dataclass(frozen=True)
class _Form:
    """The network at one width, without weights."""

    blueprint: Blueprint
    cuts: dict[str, Cut]
    shell: fx.GraphModule


class OnceForAll(nn.Module):
    """A copy of a batch-norm network that takes, with each input, its trade-off `lam`.

    `lam` is the weight of the adversarial loss, and is trained at `lambdas`. With several `widths`
    the network also runs on that share of its channels. Before training, every `lam` at full width
    gives the original's answers. `dual_norm=False` drops the separate statistics for lam = 0.
    """

    codes: Tensor

    def __init__(
        self,
        model: nn.Module,
        *,
        widths: Sequence[float] = (1.0,),
        lambdas: Sequence[float] = LAMBDAS,
        dual_norm: bool = True,
    ) -> None:
        super().__init__()
        self.widths, self.lambdas = _sorted(widths), _sorted(lambdas)
        self.dual_norm = dual_norm
        if not (self.widths and self.widths[0] > 0 and self.widths[-1] == 1):
            raise UsageError(f"widths must be above 0, and end in 1 as (0.5, 1) does: {widths}.")
        if not (2 <= len(self.lambdas) <= CODE_SIZE and all(0 <= v <= 1 for v in self.lambdas)):
            raise UsageError(f"lambdas must be 2 to {CODE_SIZE} values from 0 to 1: {lambdas}.")
        blueprint, state = trace(model)
        self._forms = [_form(blueprint, width) for width in self.widths]
        self.shared = _filled(blueprint, state)
        like = next(self.shared.parameters()).detach()
        for name in _norms(blueprint):
            cuts = [form.cuts.get(name, ()) for form in self._forms]
            norm: Any = self.shared.get_submodule(name)
            self.shared.set_submodule(name, ConditionalNorm(norm, cuts, dual=dual_norm))
        codes = torch.empty(len(self.lambdas), CODE_SIZE)
        # Entries of unit variance, as a dense layer expects; unit rows would part only slowly.
        self.register_buffer("codes", nn.init.orthogonal_(codes, gain=CODE_SIZE**0.5))
        self.to(like).train()

    def forward(self, x: Tensor, lam: Tensor | float, width: float = 1.0) -> Tensor:
        """The logits, from behind a final softmax or sigmoid. `lam` may differ for each input."""
        lams, order = torch.as_tensor(lam).cpu().expand(len(x)).sort(stable=True)
        condition = self._condition(lams, width)
        form = self._forms[condition.width]
        order = order.to(x.device)
        return _Conditioned(form, self.shared, condition).run(x[order])[order.argsort()]

    @torch.no_grad()
    def at(self, lam: float, width: float = 1.0) -> nn.Module:
        """An independent network of the original's layers, in eval mode, for one lam and width."""
        condition = self._condition(torch.tensor([lam]), width)
        form = self._forms[condition.width]
        state = {name: self.shared.get_buffer(name) for name in form.blueprint.constants}
        for name in form.blueprint.layers:
            layer = self.shared.get_submodule(name)
            cut = form.cuts.get(name, ())
            own = (
                layer.folded(condition) if isinstance(layer, ConditionalNorm) else _cut(layer, cut)
            )
            state |= {f"{name}.{key}": value for key, value in own.items()}
        return _filled(form.blueprint, state).eval()

    def save(self, path: str | Path) -> None:
        """Write a new .oat file: NumPy arrays and JSON, which load without the original's code."""
        if Path(path).suffix != SUFFIX:
            raise UsageError(f"The name must end in {SUFFIX}, by which -m knows it: {path}.")
        state = self.state_dict()
        options = {"widths": self.widths, "lambdas": self.lambdas, "dual_norm": self.dual_norm}
        header = {"format": _FORMAT, "options": options, "tensors": list(state)}
        header["blueprint"] = self._forms[-1].blueprint.to_json()
        arrays = [value.cpu().numpy() for value in state.values()]
        try:
            with Path(path).open("xb") as file:
                np.savez(file, *arrays, header=np.array(json.dumps(header).encode()))
        except OSError as error:
            raise RunError(f"{path} cannot be written: {error.strerror}. Pick another.") from error

    @staticmethod
    def load(path: str | Path) -> "OnceForAll":
        """What `save` wrote, on the CPU and in eval mode."""
        try:
            with open_npz(Path(path)) as archive:
                header = json.loads(archive.member("header")[:][0])
                if header["format"] != _FORMAT:
                    raise ValueError(f"its format is {header['format']}, not {_FORMAT}")
                state = {
                    name: torch.from_numpy(archive.member(f"arr_{i}")[:])
                    for i, name in enumerate(header["tensors"])
                }
            with torch.device("meta"):
                original = Blueprint.from_json(header["blueprint"]).build()
                if _size(original.state_dict()) > _size(state):
                    raise ValueError("its graph needs more weights than it holds")
                network = OnceForAll(original, **header["options"])
            network.load_state_dict(state, assign=True)
        except _DAMAGE as error:
            raise ModelError(
                f"{path} cannot be read as a once-for-all model ({error.__cause__ or error}). "
                "Check the path, or write it again with OnceForAll.save."
            ) from error
        return network.eval()

    def _condition(self, lams: Tensor, width: float) -> Condition:
        if width not in self.widths:
            raise UsageError(f"width={width} was not trained. Use one of {list(self.widths)}.")
        # lam = 0 has statistics of its own, so nothing lies between it and the next value.
        values, trained = lams.numpy().astype(np.float32), np.array(self.lambdas, np.float32)
        low, high = trained[trained > 0][[0, -1]]
        valid = np.isin(values, trained) | ((low <= values) & (values <= high))
        if not valid.all():
            zero = "0, or " if 0 in self.lambdas else ""
            raise UsageError(
                f"lam={values[~valid][0]:g} was not trained. Use {zero}{low:g} to {high:g}."
            )
        mix = np.stack([np.interp(values, trained, one) for one in np.eye(len(trained))], 1)
        return Condition(
            width=self.widths.index(width),
            standard_rows=int((values == 0).sum()),
            mix=torch.from_numpy(mix).to(self.codes),
            codes=self.codes,
        )


class _Conditioned(fx.Interpreter):
    """Runs a form on the shared weights."""

    def __init__(self, form: _Form, shared: nn.Module, condition: Condition) -> None:
        super().__init__(form.shell)
        self.form, self.shared, self.condition = form, shared, condition

    def run_node(self, node: fx.Node) -> Any:
        if node.next.op == "output" and self._squashes(node):
            return self.env[node.all_input_nodes[0]]
        return super().run_node(node)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        return self.shared.get_buffer(target)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        layer = self.shared.get_submodule(target)
        if isinstance(layer, ConditionalNorm):
            return layer(*args, self.condition)
        if cut := self.form.cuts.get(target):
            return torch.func.functional_call(self.fetch_attr(target), _cut(layer, cut), args)
        return layer(*args, **kwargs)

    def _squashes(self, node: fx.Node) -> bool:
        if node.op == "call_module":
            return isinstance(self.fetch_attr(str(node.target)), nn.Softmax | nn.Sigmoid)
        return getattr(node.target, "__name__", node.target) in ("softmax", "sigmoid")


def _form(blueprint: Blueprint, width: float) -> _Form:
    slimmed, cuts = slim(blueprint, width)
    return _Form(slimmed, cuts, slimmed.build())


def _norms(blueprint: Blueprint) -> list[str]:
    return [name for name, plan in blueprint.layers.items() if plan.kind in NORMS]


def _filled(blueprint: Blueprint, state: dict[str, Tensor]) -> fx.GraphModule:
    network = blueprint.build()
    contiguous = torch.contiguous_format
    copies = {name: value.detach().clone(memory_format=contiguous) for name, value in state.items()}
    network.load_state_dict(copies, assign=True)
    return network


def _cut(layer: nn.Module, cut: Cut) -> dict[str, Tensor]:
    parts: dict[str, Tensor] = dict(layer.named_parameters())
    for name, whole in parts.items():
        for axis, kept in enumerate(cut[: whole.ndim]):
            parts[name] = parts[name][(slice(None),) * axis + (kept,)]
    return parts


def _size(state: dict[str, Tensor]) -> int:
    return sum(value.numel() for value in state.values())


def _sorted(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(sorted({float(value) for value in values}))

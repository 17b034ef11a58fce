"""Training a copy of a PyTorch model, whichever form it came in."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from deepxplore_py.errors import require
from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.backends import huggingface
from deepxplore_py.models.backends.torch.runtime import TorchRuntime, private_copy
from deepxplore_py.models.loading.load import with_network
from deepxplore_py.models.runtime import padded, pick
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.models.training.base import Loop, Trainee
from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.models.training.torch_loop import Loss, cross_entropy, fit, seeded
from deepxplore_py.outputs import write_with


class TorchTrainee(Trainee):
    def __init__(self, original: WhiteboxAdapter, fresh_seed: int | None) -> None:
        assert isinstance(original.runtime, TorchRuntime)
        self.model = cast(WhiteboxAdapter, with_network(original, original.runtime.module))
        assert isinstance(self.model.runtime, TorchRuntime)
        self._runtime, self._device = self.model.runtime, self.model.example.device
        self.network = self._runtime.module
        weights = {k: v for k, v in self.network.named_parameters() if v.is_floating_point()}
        # Some layers frozen are meant to stay as they are. All frozen only means inference.
        frozen = set(original.runtime.frozen)
        self.frozen = set() if frozen.issuperset(weights) else frozen
        self.weights = [weight for name, weight in weights.items() if name not in self.frozen]
        if fresh_seed is not None:
            with seeded(fresh_seed, self._device), torch.no_grad():
                self._forget()

    def fit(
        self, x: Tensor, y: Tensor, recipe: Recipe, *, seed: int, loss: Loss = cross_entropy
    ) -> None:
        with self._training():
            network = _Logits(self.model, self._runtime)
            fit(network, x, y, recipe, loss=loss, seed=seed, device=self._device)

    def _hand_over(self, loop: Loop, x: Tensor, y: Tensor, seed: int) -> None:
        with self._training(), seeded(seed, self._device), torch.enable_grad():
            loop(self.network, x, y)

    def save(self, stem: Path) -> ModelSpec:
        network, source = private_copy(self.network).cpu(), self.model.spec.source
        for weight in network.parameters():
            weight.data = weight.data.contiguous()
        if self.model.spec.factory:
            write_with(torch.save, network.state_dict(), f"{stem}.pt")
            return self.spec(source, weights=f"{stem}.pt")
        if isinstance(network, huggingface.Classifier):
            _save_pretrained(network, source.removeprefix("hf:"), stem)
            return self.spec(f"hf:{stem}")
        with warnings.catch_warnings(action="ignore"):  # Those of torch's own deprecations.
            if isinstance(network, torch.jit.ScriptModule):
                write_with(torch.jit.save, network, f"{stem}.pt")
                return self.spec(f"{stem}.pt")
            for name, weight in network.named_parameters():
                weight.requires_grad_(weight.is_floating_point() and name not in self.frozen)
            self._export(network, Path(f"{stem}.pt2"))
        return self.spec(f"{stem}.pt2", head=None)

    def _export(self, network: nn.Module, path: Path) -> None:
        size = self._runtime.batch or 2
        example = padded(self.model.example, size)[:size].to("cpu", self._runtime.dtype)
        batch = {0: torch.export.Dim.AUTO}
        program = torch.export.export(
            _Scores(network, self._runtime.head), (example.contiguous(),), dynamic_shapes=(batch,)
        )
        # Its example is one of the user's inputs, which a model file should not carry.
        program.example_inputs = ((torch.zeros(example.shape, dtype=example.dtype),), {})
        write_with(torch.export.save, program, path)

    @contextmanager
    def _training(self) -> Iterator[None]:
        for weight in self.weights:
            weight.requires_grad_()
        try:
            _set_mode(self.network, training=True)
            yield
        finally:
            _set_mode(self.network.to(self._device), training=False)
            for weight in self.weights:
                weight.requires_grad_(False).grad = None

    def _forget(self) -> None:
        free = set(map(id, self.weights))
        for layer in self.network.modules():
            own = dict(layer.named_parameters(recurse=False))
            if not (own and free.issuperset(map(id, own.values()))):
                continue
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
            else:
                for name, value in [*own.items(), *layer.named_buffers(recurse=False)]:
                    _reset(name, value)


def _reset(name: str, value: Tensor) -> None:
    """Initialise as torch's layers do. Exported programs keep their names, but not their code."""
    if name.endswith("weight") and value.ndim > 1:
        nn.init.kaiming_uniform_(value, a=math.sqrt(5))
    elif name.endswith(("weight", "running_var")):
        value.fill_(1)
    elif name.endswith(("bias", "running_mean")):
        value.zero_()


def _set_mode(network: nn.Module, *, training: bool) -> None:
    with suppress(NotImplementedError):  # An exported program has its mode built in.
        network.train(training)
    # As in Keras, a frozen batch norm keeps its statistics too.
    for layer in network.modules():
        own = list(layer.parameters(recurse=False))
        if hasattr(layer, "running_mean") and own and not any(w.requires_grad for w in own):
            layer.training = False


def _save_pretrained(network: huggingface.Classifier, name: str, folder: Path) -> None:
    transformers = require("transformers", "hf")
    network.model.save_pretrained(folder)  # type: ignore[operator]
    transformers.AutoImageProcessor.from_pretrained(name).save_pretrained(folder)


class _Logits(nn.Module):
    """From units to logits, whatever the network takes and however it ends."""

    def __init__(self, model: WhiteboxAdapter, runtime: TorchRuntime) -> None:
        super().__init__()
        self.network, self._model, self._run = runtime.module, model, runtime.run

    def train(self, mode: bool = True) -> "_Logits":
        self.training = mode
        _set_mode(self.network, training=mode)
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self._model.scores(
            self._model.reading.arranged(self._run(self._model.preprocess(x)))
        )


class _Scores(nn.Module):
    def __init__(self, network: nn.Module, head: str | None) -> None:
        super().__init__()
        self.network, self._head = network, head

    def forward(self, x: Tensor) -> Tensor:
        return pick(self.network(x), self._head)

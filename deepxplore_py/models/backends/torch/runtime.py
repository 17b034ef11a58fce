"""PyTorch modules."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from deepxplore_py.errors import ModelError
from deepxplore_py.models.backends.tokens import may_be_tokens
from deepxplore_py.models.backends.torch.lookups import refuse_lookups
from deepxplore_py.models.backends.torch.sites import Recorder, Survey, Trial, pool
from deepxplore_py.models.base import Activations
from deepxplore_py.models.layers import map_layers, side_by_side
from deepxplore_py.models.runtime import (
    Loss,
    Runtime,
    Tracer,
    agree,
    as_rows,
    in_fixed_batches,
    named,
    padded,
    pick,
    round_size,
)
from deepxplore_py.modes import default_type
from deepxplore_py.spaces import Preprocess, Space


def private_copy(module: nn.Module) -> nn.Module:
    """A copy that can be moved and switched to evaluation mode without touching the user's."""
    # deepcopy refuses computed tensors, such as those that weight_norm leaves on a module.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():
        return copy.deepcopy(module, computed)


class TorchRuntime(Runtime):
    """Takes over a module. `batch` is the one batch size that it takes, if that is known."""

    name = f"torch {torch.__version__}"
    inside = f"{__package__}.intermediates"
    most: int | None = None
    """The largest batch that it takes, if there is one."""

    def __init__(self, module: nn.Module, device: torch.device, batch: int | None = None) -> None:
        with suppress(NotImplementedError):  # An exported program has its mode built in.
            module.eval()
        self.module = module.to(device)
        self.frozen = {name for name, p in module.named_parameters() if not p.requires_grad}
        for parameter in module.parameters():
            parameter.requires_grad_(False).grad = None
        tensors = [*self._tensors(), *filter(torch.is_tensor, vars(module).values())]
        floats = (t.dtype for t in tensors if t.is_floating_point() and t.ndim)
        self.dtype = next(floats, torch.float32)
        self.rounding = max(self.rounding, 10 * torch.finfo(self.dtype).eps)
        self.preprocess = Preprocess(dtype=torch.promote_types(self.dtype, torch.float32))
        self._declared_batch = self.batch = batch
        self._format = torch.contiguous_format
        self._vmap = self._quick = False

    def bind(self, space: Space) -> None:
        super().bind(space)
        if may_be_tokens(space.shape):
            refuse_lookups(self.module, self.batch or 1, space.shape)

    def fit(self, x: Tensor) -> None:
        self.batch, self._vmap, self._quick = self._declared_batch, False, False
        try:
            expected = self.run(x)
        except Exception:
            self.batch = self.batch or 1
            expected = self.run(x)
        if self.batch:
            self._vmap = True
            self._vmap = self._still_gives(expected, x)
        elif x.ndim == 4 and x.is_cpu:
            self._set_format(torch.channels_last)
            if not self._still_gives(expected, x):
                self._set_format(torch.contiguous_format)
            self._quick = self._gains_from_kernels(x)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return named(self.call(x, self._format))

    def call(self, x: Tensor, memory_format: torch.memory_format) -> Any:
        """All that the module returns."""
        if not self.dtype.is_floating_point:
            x = x.round().clamp(torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max)
        # Always a copy, because a model may normalise its input in place.
        x = x.to(self.dtype, memory_format=memory_format, copy=True)
        # What a float64 model makes as it runs, such as a first state, must be float64 too.
        with default_type(self.dtype) if self.dtype == torch.float64 else nullcontext():
            return self.module(x)

    def run(self, x: Tensor) -> Tensor:
        return self.batched(lambda batch: [self.forward(batch)], x)[0]

    def run_quickly(self, x: Tensor) -> Tensor:
        quick = self.is_quick(x)
        with Recorder({}, None, quick=True) if quick else nullcontext():
            return self.batched(lambda batch: [self.forward(batch, quick=quick)], x)[0]

    def is_quick(self, x: Tensor) -> bool:
        """Whether to use the quicker kernels, which on a small batch cost more than they save."""
        return self._quick and x.numel() >= 2**15

    def tracer(self, x: Tensor) -> Tracer | None:
        return TorchTracer(self, x[: self.most]) if self.dtype.is_floating_point else None

    def digest(self) -> str:
        digest = hashlib.sha256()
        for value in self.module.state_dict().values():
            if isinstance(value, Tensor):
                dense = value.dequantize() if value.is_quantized else value.to_dense()
                digest.update(dense.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def forward(self, x: Tensor, *, quick: bool = False) -> Tensor:
        result = self.call(x, torch.channels_last if quick else self._format)
        return as_rows(pick(result, self.head), len(x))

    def batched(self, run: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> Sequence[Tensor]:
        """Apply `run` to a batch of any length, even if the module takes only one."""
        if self.batch is None and self.most:
            return [torch.cat(column) for column in zip(*map(run, x.split(self.most)), strict=True)]
        if self.batch is None:
            size = round_size(len(x)) if x.ndim == 4 and x.is_cpu else len(x)
            return run(x) if size == len(x) else [part[: len(x)] for part in run(padded(x, size))]
        if not self._vmap:
            return in_fixed_batches(run, x, self.batch)
        results = torch.vmap(run)(padded(x, self.batch).unflatten(0, (-1, self.batch)))
        return [result.flatten(0, 1)[: len(x)] for result in results]

    def _set_format(self, memory_format: torch.memory_format) -> None:
        self._format = memory_format
        for tensor in self._tensors():
            if tensor.ndim == 4:
                tensor.data = tensor.data.to(memory_format=memory_format)

    def _tensors(self) -> list[Tensor]:
        return [*self.module.parameters(), *self.module.buffers()]

    def _gains_from_kernels(self, x: Tensor) -> bool:
        """Whether any of them applies, and leaves the module's answers and gradients the same."""
        try:
            with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                x = x.detach().requires_grad_()
                with Trial() as trial:
                    ours = self.forward(x, quick=True)
                if not trial.used or trial.lost_a_write:
                    return False
                theirs, weights = self.forward(x), torch.linspace(1, 2, ours.shape[1])
                a, b = (torch.autograd.grad((y @ weights).sum(), x)[0] for y in (ours, theirs))
        except Exception:
            return False
        # Rounding may switch the odd neuron on or off, which moves a gradient a little.
        return agree(ours, theirs, 1e-5) and bool((a - b).norm() <= 0.05 * b.norm())

    def _still_gives(self, expected: Tensor, x: Tensor) -> bool:
        try:
            return agree(self.run(x), expected)
        except Exception:
            return False


class TorchTracer(Tracer):
    framework = "torch"

    def __init__(self, runtime: TorchRuntime, x: Tensor) -> None:
        self._runtime, self.network = runtime, runtime.module
        self._survey(padded(x, runtime.batch)[: runtime.batch] if runtime.batch else x)
        with torch.enable_grad(), warnings.catch_warnings():
            # Quantised operators only warn that their gradient is wrong.
            warnings.filterwarnings("error", ".*autograd kernel was not registered")
            self.gradient(x[:2], lambda logits, _: logits[:, 0], None)

    def _survey(self, x: Tensor) -> None:
        with Survey() as survey:
            outputs = self._runtime.forward(x)
        self._calls, self._map = len(survey.calls), map_layers(survey.calls, outputs)
        self.layers, self.floats = self._map.layers, self._map.floats
        self.ending = self._map.ending

    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        record = partial(self._record, range(len(self.layers)), quick=False)
        outputs, _, *pooled = self._runtime.batched(record, x)
        return outputs, side_by_side(pooled)

    def gradient(self, x: Tensor, loss: Loss, layer: int | None) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        chosen = range(0) if layer is None else range(layer, layer + 1)
        _, logits, *pooled = self._runtime.batched(partial(self._record, chosen), x)
        value = loss(logits, side_by_side(pooled) if pooled else None).sum()
        if not value.requires_grad:
            return logits, torch.zeros_like(x)
        return logits.detach(), torch.autograd.grad(value, x, materialize_grads=True)[0]

    def _record(self, layers: range, x: Tensor, *, quick: bool = True) -> list[Tensor]:
        """The outputs, the logits, and three tensors for each of the layers."""
        sites = list(self._map.axes.items())
        axes = dict(sites[layers.start : layers.stop])
        quick = quick and self._runtime.is_quick(x)
        with Recorder(axes, self._map.last, quick=quick) as recorder:
            outputs = self._runtime.forward(x, quick=quick)
        if recorder.count != self._calls:
            raise ModelError(
                "The layers that a model runs depend on the input, so its neurons cannot be "
                "counted. Pass a function that calls it, to test it as a black box."
            )
        logits = outputs if recorder.logits is None else recorder.logits.reshape(outputs.shape)
        logits = logits.float()
        ends = [end for i, end in enumerate([logits, outputs], len(sites)) if i in layers]
        return [outputs, logits, *recorder.pooled, *(part for end in ends for part in pool(end))]


def twin_tracer(twin: TorchRuntime, judge: Runtime, x: Tensor) -> Tracer:
    """The inside of a conversion, once it is seen to answer as the real runtime does."""
    twin.fit(x)
    tolerance = 1e-2 if twin.dtype == torch.float16 else 1e-3
    if not agree(twin.run(x).cpu(), judge.run(x).cpu(), tolerance):
        raise ValueError(f"its conversion to torch does not answer as {judge.name} does")
    tracer = TorchTracer(twin, x)
    tracer.is_judge = False
    return tracer

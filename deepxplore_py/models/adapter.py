"""A runtime with its preprocessing, behind the `Model` interface."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from deepxplore_py.data.dataset import units
from deepxplore_py.errors import DeepXploreError, ModelError
from deepxplore_py.models.base import (
    Activations,
    Model,
    ModelInfo,
    Objective,
    OutputKind,
    Whitebox,
)
from deepxplore_py.models.preprocess import Preprocess
from deepxplore_py.models.runtime import Runtime, Tracer, reason, round_size
from deepxplore_py.models.spec import ModelSpec, format_options

RULED_OUT = -1e30
"""What stands in for a logit of -inf."""


@dataclass(eq=False, repr=False, kw_only=True)
class Adapter(Model):
    """A model that can only be asked for its answers."""

    info: ModelInfo
    spec: ModelSpec
    runtime: Runtime
    preprocess: Preprocess
    kind: OutputKind
    outputs: int
    binary: bool
    """Whether the network has one output, which stands for two classes."""
    batch_size: int
    example: Tensor
    """A few preprocessed inputs."""
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.info.runtime}, {self.outputs} {self.kind}>"

    @property
    def options(self) -> str:
        """The MODEL options that give another network this one's preprocessing."""
        own = ("name", "weights", "lam", "width")
        options = {key: value for key, value in self.spec.options.items() if key not in own}
        defaults = Preprocess()
        for key in ("range", "mean", "std", "channels", "layout"):
            value = getattr(self.preprocess, key)
            if value != getattr(defaults, key) and not self.spec.scaler:
                options[key] = value
        return format_options(options)

    def predict(self, x: Tensor) -> Tensor:
        if not len(x):
            return torch.empty(0, self.outputs, device=x.device)
        with torch.no_grad(), self._running(x):
            parts = [self.runtime.run(self.preprocess(units(x[rows]))) for rows in self._chunks(x)]
        return self._answers(_joined(parts).to(x.device))

    def _chunks(self, x: Tensor) -> Iterator[slice]:
        """Slices of about equal length, so that no call is wasted on a short remainder."""
        size = round_size(math.ceil(len(x) / math.ceil(len(x) / self.batch_size)))
        return (slice(start, min(start + size, len(x))) for start in range(0, len(x), size))

    def _answers(self, outputs: Tensor) -> Tensor:
        if not math.isfinite(outputs.sum()):
            outputs = finite(outputs, self.name, self.kind)
        if not self.binary:
            return outputs
        rest = 1 - outputs if self.kind == "probabilities" else torch.zeros_like(outputs)
        return torch.cat([rest, outputs], 1)

    @contextmanager
    def _running(self, x: Tensor) -> Iterator[None]:
        try:
            if x.is_cuda:
                with exact_cuda():
                    yield
            else:
                yield
        except DeepXploreError:
            raise
        except Exception as error:
            if getattr(error, "from_objective", False):
                raise
            raise ModelError(
                f"{self.name} failed on a batch of shape {tuple(x.shape)}: {reason(error)}"
            ) from error


@dataclass(eq=False, repr=False, kw_only=True)
class WhiteboxAdapter(Adapter, Whitebox):
    """A model that also has gradients and neurons."""

    tracer: Tracer
    _take_log: bool = field(init=False)

    def __post_init__(self) -> None:
        self.framework, self.network = self.tracer.framework, self.tracer.network
        self.layers = self.tracer.layers
        self._take_log = self.kind == "probabilities" and not self.tracer.has_head

    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        if not len(x) or not self.layers:
            none = torch.empty(len(x), sum(layer.size for layer in self.layers), device=x.device)
            return self.predict(x), Activations(none, none, none)
        with torch.no_grad(), self._running(x):
            parts = [
                self.tracer.observe(self.preprocess(units(x[rows]))) for rows in self._chunks(x)
            ]
        columns = zip(*((out, a.mean, a.low, a.high) for out, a in parts), strict=True)
        outputs, *neurons = (_joined(column).to(x.device) for column in columns)
        answers = self._answers(outputs) if self.tracer.is_judge else self.predict(x)
        return answers, Activations(*neurons)

    def gradient(
        self, x: Tensor, objective: Objective, layer: int | None = None
    ) -> tuple[Tensor, Tensor]:
        if not len(x):
            return self.predict(x), torch.zeros_like(x, dtype=torch.float32)
        layer = None if layer is None else range(len(self.layers))[layer]
        with torch.enable_grad(), self._running(x):
            parts = [self._gradient(x[rows], rows, objective, layer) for rows in self._chunks(x)]
        logits, gradient = (_joined(column) for column in zip(*parts, strict=True))
        if not math.isfinite(logits.sum()):
            logits = finite(logits, self.name, self.kind)
        # An infinite slope, such as that of a square root at zero, gives no direction.
        return logits, gradient.float().nan_to_num(0, 0, 0)

    def _gradient(
        self, x: Tensor, rows: slice, objective: Objective, layer: int | None
    ) -> tuple[Tensor, Tensor]:
        def loss(logits: Tensor, neurons: Activations | None) -> Tensor:
            if neurons is not None:  # A ruled-out class would make every slope of its layer NaN.
                mean, low = (part.clamp_min(RULED_OUT) for part in (neurons.mean, neurons.low))
                neurons = Activations(mean, low, neurons.high)
            try:
                return objective(rows, self._logits(logits), neurons)
            except Exception as error:
                error.from_objective = True  # type: ignore[attr-defined]
                raise

        x = units(x).detach().requires_grad_()
        prepared = self.preprocess(x)
        logits, gradient = self.tracer.gradient(prepared.detach(), loss, layer)
        if prepared is not x:
            # Given grad_outputs, torch would import SymPy, which takes a second.
            (gradient,) = torch.autograd.grad((prepared * gradient).sum(), x)
        return self._logits(logits), gradient

    def _logits(self, outputs: Tensor) -> Tensor:
        if self.binary:
            logit = outputs.logit(1e-7) if self._take_log else outputs
            return torch.cat([torch.zeros_like(logit), logit], 1)
        return self.scores(outputs) if self._take_log else outputs


def finite(outputs: Tensor, name: str, kind: OutputKind = "logits") -> Tensor:
    """The outputs, if they are numbers. A logit of -inf is a class that is ruled out."""
    if kind == "logits" and outputs.amax(1).isfinite().all():
        return outputs.clamp_min(RULED_OUT)
    if outputs.isfinite().all():
        return outputs
    raise ModelError(
        f"{name} returns NaN or infinity for some inputs. Check its weights, and that range=, "
        "mean= and std= are those it was trained with."
    )


@contextmanager
def exact_cuda() -> Iterator[None]:
    """Full float32 and repeatable kernels: TF32 keeps 10 bits, enough to flip a close label."""
    cudnn: Any = torch.backends.cudnn
    wanted = [
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cudnn.rnn, "fp32_precision", "ieee"),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ]
    before = [(owner, key, getattr(owner, key)) for owner, key, _ in wanted]
    try:
        for setting in wanted:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts))

"""A runtime with its preprocessing, behind the `Model` interface."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import takewhile

import torch
from torch import Tensor

from deepxplore_py.errors import DeepXploreError
from deepxplore_py.models.base import Activations, Model, ModelInfo, Objective, Whitebox
from deepxplore_py.models.runtime import FAILURES, Runtime, Tracer, reason, round_size
from deepxplore_py.models.spec import ModelSpec, format_options
from deepxplore_py.modes import exact_cuda
from deepxplore_py.spaces import Preprocess, Space, units
from deepxplore_py.tasks import Detected, Evidence, Reading, Task
from deepxplore_py.tasks.classify import RULED_OUT

Part = Callable[[slice], Sequence[Tensor]]
"""Gives some tensors for those rows of a batch."""


@dataclass(eq=False, repr=False, kw_only=True)
class Adapter(Model):
    """A model that can only be asked for its answers."""

    info: ModelInfo
    spec: ModelSpec
    runtime: Runtime
    space: Space
    preprocess: Preprocess
    evidence: Evidence
    task: Task
    reading: Reading
    outputs: int
    batch_size: int
    example: Tensor
    """A few preprocessed inputs."""
    detected: Detected | None = None
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.info.runtime}, {self.outputs} {self.kind}>"

    @property
    def binary(self) -> bool:
        """Whether the network has one output, which stands for two classes."""
        return self.outputs != self.evidence.width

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

    def attempt(self, x: Tensor, *, quick: bool = False) -> Tensor:
        run = self.runtime.run_quickly if quick else self.runtime.run
        with torch.no_grad():
            (outputs,) = self._in_chunks(
                x,
                lambda rows: [run(self.preprocess(units(x[rows])))],
                lambda rows: [self._no_answer(x[rows])],
            )
        return self._answers(outputs)

    def failure(self, x: Tensor) -> str:
        try:
            with torch.no_grad(), _exactly(x):
                outputs = self.runtime.run(self.preprocess(units(x)))
        except SystemExit:
            return "calls sys.exit()"
        except Exception as error:
            return f"raises {type(error).__name__} ({reason(error)})"
        return "gives infinity" if outputs.isinf().any() else "gives NaN"

    def _answers(self, outputs: Tensor) -> Tensor:
        outputs = self.reading.arranged(outputs)
        return outputs if math.isfinite(outputs.sum()) else self.reading.valid(outputs)

    def _no_answer(self, x: Tensor) -> Tensor:
        return torch.full((len(x), self.evidence.width), torch.nan, device=x.device)

    def _in_chunks(self, x: Tensor, call: Part, blank: Part) -> list[Tensor]:
        """`call` on all rows. A chunk that raises is halved, until one row is left `blank`."""

        def parts(start: int, stop: int) -> list[Sequence[Tensor]]:
            try:
                return [call(slice(start, stop))]
            except FAILURES as error:
                ours = isinstance(error, DeepXploreError) or hasattr(error, "from_objective")
                memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
                if ours or (memory and stop - start == 1):
                    raise
            if stop - start == 1:
                return [blank(slice(start, stop))]
            return parts(start, (start + stop) // 2) + parts((start + stop) // 2, stop)

        if not len(x):
            return list(blank(slice(0)))
        # Chunks of about equal length, so that no call is wasted on a short remainder.
        size = round_size(math.ceil(len(x) / math.ceil(len(x) / self.batch_size)))
        with _exactly(x):
            done = [p for at in range(0, len(x), size) for p in parts(at, min(at + size, len(x)))]
        columns = ([part.to(x.device) for part in column] for column in zip(*done, strict=True))
        return [column[0] if len(column) == 1 else torch.cat(column) for column in columns]


@dataclass(eq=False, repr=False, kw_only=True)
class WhiteboxAdapter(Adapter, Whitebox):
    """A model that also has gradients and neurons."""

    tracer: Tracer

    def __post_init__(self) -> None:
        self.framework, self.network = self.tracer.framework, self.tracer.network
        layers, name = self.tracer.layers, self.task.output_layer
        if name is None:
            self.layers = tuple(takewhile(lambda layer: layer.name != "logits", layers))
        else:
            self.layers = tuple(replace(e, name=name) if e.name == "logits" else e for e in layers)

    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        count = sum(layer.size for layer in self.layers)

        def seen(rows: slice) -> list[Tensor]:
            outputs, neurons = self.tracer.observe(self.preprocess(units(x[rows])))
            parts = neurons.mean, neurons.low, neurons.high
            # A view would keep all of a detector's outputs alive, three times over.
            return [outputs, *(part[:, :count].contiguous() for part in parts)]

        def unseen(rows: slice) -> list[Tensor]:
            return [
                self._no_answer(x[rows]),
                *torch.zeros(3, len(x[rows]), count, device=x.device),
            ]

        if not self.layers:
            return self.attempt(x), Activations(*unseen(slice(None))[1:])
        with torch.no_grad():
            outputs, *neurons = self._in_chunks(x, seen, unseen)
        answers = self._answers(outputs) if self.tracer.is_judge else self.attempt(x)
        if (failed := answers[:, :1].isnan()).any():
            neurons = [part.masked_fill(failed, 0) for part in neurons]
        return answers, Activations(*neurons)

    def gradient(
        self, x: Tensor, objective: Objective, layer: int | None = None
    ) -> tuple[Tensor, Tensor]:
        layer = None if layer is None else range(len(self.layers))[layer]
        with torch.inference_mode(False), torch.enable_grad():
            x = x.clone() if x.is_inference() else x
            inner, gradient = self._in_chunks(
                x,
                lambda rows: self._gradient(x[rows], rows, objective, layer),
                lambda rows: [self._no_answer(x[rows]), torch.zeros_like(units(x[rows]))],
            )
        logits = self.reading.guide(inner)
        if not math.isfinite(logits.sum()):
            logits = logits.clamp_min(RULED_OUT)
        # An infinite slope, such as that of a square root at zero, gives no direction.
        return logits, gradient.float().nan_to_num(0, 0, 0)

    def _gradient(
        self, x: Tensor, rows: slice, objective: Objective, layer: int | None
    ) -> tuple[Tensor, Tensor]:
        def loss(inner: Tensor, neurons: Activations | None) -> Tensor:
            if neurons is not None:  # A ruled-out class would make every slope of its layer NaN.
                mean, low = (part.clamp_min(RULED_OUT) for part in (neurons.mean, neurons.low))
                neurons = Activations(mean, low, neurons.high)
            try:
                return objective(rows, self.reading.guide(inner), neurons)
            except Exception as error:
                error.from_objective = True  # type: ignore[attr-defined]
                raise

        x = units(x).detach().requires_grad_()
        prepared = self.preprocess(x)
        inner, gradient = self.tracer.gradient(prepared.detach(), loss, layer)
        if prepared is not x:
            # Given grad_outputs, torch would import SymPy, which takes a second.
            (gradient,) = torch.autograd.grad((prepared * gradient).sum(), x)
        return inner, gradient


def _exactly(x: Tensor) -> AbstractContextManager[None]:
    return exact_cuda() if x.is_cuda else nullcontext()

"""From what one network returns to scores that can be held against another's."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.spaces.preprocess import Window
from deepxplore_py.tasks.decoders import Decoder

Ending = Literal["softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What loading saw of one model's outputs."""

    model: str
    outputs: Tensor
    """(N, values), on a few inputs."""
    shape: tuple[int, ...]
    """One input's outputs, before they were flattened."""
    ending: Ending | None = None
    """The network's last operation, where its inside shows one of these."""
    transparent: bool = False
    """Whether its layers can be seen, so that having no ending means something."""
    step: float = 0.0
    """The spacing of quantised outputs."""
    stated: str | None = None
    """The MODEL's `output=` option."""
    task: str | None = None
    """The task that the model's own metadata names."""
    class_names: tuple[str, ...] = ()
    parts: tuple[tuple[int, ...], ...] = ()
    """The shape of each of the model's outputs that lie side by side in `outputs`."""
    decoder: Decoder | None = None
    """What makes boxes of them, if they are a detector's."""
    window: Window | None = None
    """Where the network's input lies in an image."""

    @property
    def width(self) -> int:
        return self.outputs.shape[1]

    @property
    def bounded(self) -> bool:
        """Whether every output lies in 0..1."""
        return bool(self.outputs.min() >= 0 and self.outputs.max() <= 1 + 1e-3)

    @property
    def sums_to_one(self) -> bool:
        slack = 2e-3 + min(0.5, self.step * self.width / 2)
        return self.bounded and bool((self.outputs.sum(1) - 1).abs().max() <= slack)

    @property
    def squashed(self) -> bool:
        """Whether the outputs are probabilities, be it of one class in all or of each apart."""
        if self.stated == "probabilities" and not self.bounded:
            raise ModelError(
                f"Its outputs run from {self.outputs.min():.3g} to {self.outputs.max():.3g}, so "
                "they are not probabilities. Drop output=probabilities."
            )
        if self.stated:
            return self.stated == "probabilities"
        unseen = not self.transparent or (self.width > 1 and self.sums_to_one)
        return self.bounded and (self.ending is not None or unseen)

    def require_row(self, of_what: str) -> None:
        if sum(length > 1 for length in self.shape) > 1:
            raise ModelError(
                f"It returns shape {self.shape} for each input, not one row of {of_what}."
            )


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How one model's outputs are read. This one takes them as they are."""

    kind: str = "values"
    """What the outputs are, in words."""
    ending: Ending | None = None
    shape: tuple[int, ...] | None = None
    """What each input's scores are shaped as, if not as a row."""
    order: tuple[int, ...] | None = None
    """Which of the network's outputs stands at each place, if models order them otherwise."""
    classes: int | None = None
    """How many it has, if that is not one for each output; 0 if that cannot be seen."""

    def arranged(self, outputs: Tensor) -> Tensor:
        """The network's (N, values) outputs, as the model's."""
        return outputs if self.order is None else outputs[:, self.order]

    def valid(self, outputs: Tensor) -> Tensor:
        """The outputs, with NaN throughout each row that is no answer."""
        return outputs.where(outputs.isfinite().all(1, keepdim=True), torch.nan)

    def scores(self, outputs: Tensor) -> Tensor:
        """Arranged outputs on the task's one scale for all models."""
        return outputs if self.shape is None else outputs.reshape(-1, *self.shape)

    def guide(self, inner: Tensor) -> Tensor:
        """What gradients are taken of, given the network's outputs from before its ending."""
        if self.ending is not None:
            inner = inner.sigmoid() if self.ending == "sigmoid" else getattr(inner, self.ending)(1)
        return self.scores(self.arranged(inner))

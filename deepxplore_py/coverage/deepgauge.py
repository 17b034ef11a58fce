"""The criteria of DeepGauge (Ma et al., ASE 2018), on each neuron's unscaled spatial mean."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from deepxplore_py.coverage.base import Coverage
from deepxplore_py.defaults import SECTIONS, TOP_K
from deepxplore_py.errors import UsageError
from deepxplore_py.models.base import Activations, Layer

MAX_SECTIONS = 10_000


@dataclass(frozen=True)
class Profile:
    """The range of each neuron over some inputs, usually the training set."""

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, batches: Iterable[Activations]) -> Self:
        low, high = torch.tensor(torch.inf), torch.tensor(-torch.inf)
        for batch in batches:
            mean = batch.mean.detach()
            low, high = low.fmin(mean.amin(0).cpu()), high.fmax(mean.amax(0).cpu())
        return cls(low, high)

    @property
    def varies(self) -> Tensor:
        return self.high > self.low


class _Goals(Coverage):
    """A criterion with the same number of goals for each neuron that counts."""

    def __init__(self, layers: Sequence[Layer], goals: int) -> None:
        super().__init__(layers)
        self._hit = torch.zeros(self.neurons, goals, dtype=torch.bool)
        self._counted = torch.ones(self.neurons, dtype=torch.bool)

    @property
    def covered(self) -> Tensor:
        return self._hit[self._counted]

    def merge(self, other: Self) -> None:
        self._hit |= other._hit

    def targets(self) -> Tensor:
        return (self._counted & ~self._hit.all(1)).nonzero()[:, 0]


class _Ranged(_Goals):
    """A criterion measured against a profile. Neurons that were constant there are left out."""

    def __init__(self, layers: Sequence[Layer], profile: Profile, goals: int) -> None:
        super().__init__(layers, goals)
        self._low, self._high = profile.low.double(), profile.high.double()
        self._counted = profile.varies

    def update(self, activations: Activations) -> None:
        self._record(activations.mean.detach().cpu().double())

    @abstractmethod
    def _record(self, values: Tensor) -> None: ...


class SectionCoverage(_Ranged):
    """KMNC: the equal sections of each neuron's closed range that a value has fallen in."""

    def __init__(self, layers: Sequence[Layer], profile: Profile, sections: int = SECTIONS) -> None:
        if not 1 <= sections <= MAX_SECTIONS:
            raise UsageError(f"Cannot use {sections} sections. Give 1 to {MAX_SECTIONS:,}.")
        super().__init__(layers, profile, sections)
        self.sections = sections

    def _record(self, values: Tensor) -> None:
        inside = (values >= self._low) & (values <= self._high) & self._counted
        section = (values - self._low) * self.sections / (self._high - self._low)
        section = section.clamp_max(self.sections - 1).long()
        self._hit.view(-1)[(section + torch.arange(self.neurons) * self.sections)[inside]] = True


class BoundaryCoverage(_Ranged):
    """NBC: for each neuron, a value strictly below its range, and one strictly above."""

    def __init__(self, layers: Sequence[Layer], profile: Profile) -> None:
        super().__init__(layers, profile, 2)

    def _record(self, values: Tensor) -> None:
        self._hit[:, 0] |= (values < self._low).any(0)
        self._hit[:, 1] |= (values > self._high).any(0)


class StrongActivationCoverage(_Ranged):
    """SNAC: for each neuron, a value strictly above its range."""

    def __init__(self, layers: Sequence[Layer], profile: Profile) -> None:
        super().__init__(layers, profile, 1)

    def _record(self, values: Tensor) -> None:
        self._hit[:, 0] |= (values > self._high).any(0)


class TopKCoverage(_Goals):
    """TKNC: the neurons that have been among the `k` highest of their layer.

    A tie goes to the lower index. A constant layer covers nothing.
    """

    def __init__(self, layers: Sequence[Layer], k: int = TOP_K) -> None:
        if k < 1:
            raise UsageError(f"Cannot take the top {k} neurons of a layer. Give at least 1.")
        super().__init__(layers, 1)
        self.k = k

    def update(self, activations: Activations) -> None:
        start = 0
        for layer in self.layers:
            varies = activations.high[:, start] > activations.low[:, start]
            values = activations.mean[varies, start : start + layer.size]
            top = values.argsort(dim=1, descending=True, stable=True)[:, : self.k]
            self._hit[start + top.flatten().cpu()] = True
            start += layer.size

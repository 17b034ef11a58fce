"""What the tasks that answer with labels share."""

from dataclasses import asdict, dataclass
from typing import Any

from deepxplore_py import defaults
from deepxplore_py.tasks.base import Task


@dataclass(frozen=True)
class Labelling(Task):
    """Two answers make a finding when they are `min_gap` apart in probability."""

    min_gap: float = defaults.MIN_GAP

    discrete = True
    output_layer = "logits"

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.min_gap

    @property
    def options(self) -> dict[str, Any]:
        return asdict(self)

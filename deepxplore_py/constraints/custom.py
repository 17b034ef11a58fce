"""A user's function of inputs and an amount, as a constraint."""

from collections.abc import Callable

from torch import Tensor

from deepxplore_py.constraints.family import GRADES, Graded
from deepxplore_py.errors import UsageError
from deepxplore_py.models.runtime import reason
from deepxplore_py.spaces import Space, units

Fault = Callable[[Tensor, Tensor], Tensor]
"""From inputs in units, and amounts in 0..1 that broadcast over them, to changed inputs."""


class Custom(Graded):
    signed = False
    unit = 1 / GRADES

    def __init__(self, function: Fault, space: Space) -> None:
        self._function, self._scale = function, 1 / (space.step or 1)
        self.spec = getattr(function, "__name__", type(function).__name__).strip("<>")

    def change(self, seeds: Tensor, levels: Tensor) -> Tensor:
        x = units(seeds).clone()
        try:
            changed = self._function(x, self._amounts(seeds, levels).to(x.dtype))
        except Exception as error:
            raise UsageError(f"The constraint {self.spec} fails: {reason(error)}.") from error
        if not (isinstance(changed, Tensor) and changed.shape == x.shape):
            raise UsageError(
                f"The constraint {self.spec} must return a tensor of the shape that it is given."
            )
        return changed.to(x.dtype) * self._scale

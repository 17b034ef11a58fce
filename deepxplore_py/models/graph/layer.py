"""The hook by which a torch module brings its own Lipschitz bound."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

recording: ContextVar[Callable[["LipschitzLayer", Tensor], Tensor] | None] = ContextVar(
    "recording", default=None
)
"""What stands in for a call of such a layer while a model is lowered."""


class LipschitzLayer(nn.Module, ABC):
    """A module of one tensor that is lowered to a single op, with the bound that it proves.

    Lowering takes `copy.deepcopy(layer).double()` in eval mode, and both evaluates and asks that
    copy. Certificates are as sound as `lipschitz` is.
    """

    @abstractmethod
    def lipschitz(self, shape: tuple[int, ...]) -> float:
        """A proved bound on the L2 Lipschitz constant of `forward`, for one input of this shape."""

    def __call__(self, x: Tensor) -> Any:
        record = recording.get()
        return record(self, x) if record else super().__call__(x)

"""A Keras callback made of plain functions."""

from collections.abc import Callable
from typing import Any

from deepxplore_py.errors import require

keras = require("keras", "tensorflow")


class EpochCallback(keras.callbacks.Callback):  # type: ignore[name-defined]
    """Calls `after_epoch(model, epochs_done)` and, when training ends, `after_training()`."""

    def __init__(
        self, after_epoch: Callable[[Any, int], object], after_training: Callable[[], object]
    ) -> None:
        super().__init__()
        self._after_epoch, self._after_training = after_epoch, after_training

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._after_epoch(self.model, epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self._after_training()

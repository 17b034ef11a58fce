"""From torch tensors to TensorFlow's, and back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.models.backends.tensorflow.sites import tf
from deepxplore_py.models.backends.tokens import may_be_tokens, refuse_token_ids


class Compiled:
    """A traced function from a batch, and any other tensors, to a list of batches."""

    def __init__(self, function: Callable[..., Any], *inputs: Any) -> None:
        # The lambda hides default arguments, which put every call on a slow path.
        self._function = tf.function(lambda *args: function(*args)).get_concrete_function(*inputs)

    def __call__(self, x: Tensor, *others: Any) -> list[Tensor]:
        with without_tf32():
            results = self._function(from_torch(x), *others)
        return [torch.from_numpy(np.asarray(result.numpy())) for result in tf.nest.flatten(results)]


def from_torch(x: Tensor) -> Any:
    # Through NumPy, because a misaligned tensor through DLPack aborts TensorFlow.
    return tf.convert_to_tensor(x.float().contiguous().cpu().numpy())


def to_torch(x: Any) -> Tensor:
    """Text has no values, but keeps its place among the outputs."""
    if x.dtype == tf.string:
        return torch.empty(0)
    return torch.as_tensor((tf.cast(x, tf.float32) if x.dtype.is_floating else x).numpy())


def cast(x: Any, dtype: Any) -> Any:
    return tf.cast(x, dtype) if dtype.is_floating else tf.saturate_cast(tf.round(x), dtype)


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32 keeps 10 bits, enough to flip a close label. Kernels read the flag as they run."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def refuse_lookups(
    call: Callable[[Any], Any], batch: int | None, shape: Sequence[int | None] | None
) -> None:
    if not (shape and may_be_tokens(shape)):
        return
    try:
        traced = tf.function(call).get_concrete_function(tf.TensorSpec([batch, *shape]))
    except Exception:  # Why it does not take such inputs is told when it is tried on them.
        return
    operations = (
        (op.type, [x.name for x in op.inputs], [y.name for y in op.outputs])
        for op in traced.graph.get_operations()
    )
    refuse_token_ids(traced.inputs[0].name, shape, operations)

"""TensorFlow: Keras models and SavedModels, each traced once for batches of any length."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError
from deepxplore_py.models.backends.keras import only_input, output_names
from deepxplore_py.models.backends.tensorflow.calls import (
    Compiled,
    cast,
    from_torch,
    refuse_lookups,
    to_torch,
    without_tf32,
)
from deepxplore_py.models.backends.tensorflow.sites import Site, find_sites, tf
from deepxplore_py.models.base import Activations
from deepxplore_py.models.layers import Call, map_layers, side_by_side
from deepxplore_py.models.runtime import (
    Loss,
    Runtime,
    Tracer,
    as_rows,
    named,
    pick,
    reason,
)
from deepxplore_py.spaces import Space


class TensorFlowRuntime(Runtime):
    """Runs a function of one tensor. `batch` is the one batch size that it takes, if known."""

    name = f"tensorflow {tf.__version__}"
    framework: Any = "tensorflow"
    shows_neurons = True
    inside = f"{__package__}.intermediates"

    def __init__(self, network: Any, call: Callable[[Any], Any], batch: int | None = None) -> None:
        self.network, self.call = network, call
        self._declared_batch = self.batch = batch

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        with without_tf32():
            result = self.call(from_torch(x))
        return {name: to_torch(part) for name, part in named(result).items()}

    def fit(self, x: Tensor) -> None:
        self.batch = self._declared_batch
        self.input = tf.TensorSpec([None, *x.shape[1:]], tf.float32)
        try:
            self._predict = Compiled(self.forward, self.input)
            self.run(x)
        except Exception:
            if self.batch:
                raise
            self.batch = 1
            self._predict = Compiled(self.forward, self.input)
            self.run(x)

    def run(self, x: Tensor) -> Tensor:
        return as_rows(self._predict(x)[0], len(x))

    def tracer(self, x: Tensor) -> Tracer | None:
        return TensorFlowTracer(self, x)

    def forward(self, x: Any) -> Any:
        def once(batch: Any) -> Any:
            return tf.cast(pick(self.call(batch), self.head, _in_a_row), tf.float32)

        if self.batch is None:
            return once(x)
        count = tf.shape(x)[0]
        rows = tf.minimum(tf.range(count + -count % self.batch), count - 1)
        outputs = tf.map_fn(once, tf.reshape(tf.gather(x, rows), [-1, self.batch, *x.shape[1:]]))
        return tf.reshape(outputs, [-1, outputs.shape[1:].num_elements() // self.batch])[:count]


class KerasRuntime(TensorFlowRuntime):
    framework = "keras"

    def __init__(self, model: Any, weights: Path | None = None) -> None:
        self._weights = weights
        declared = only_input(model)
        self._dtype = dtype = tf.as_dtype(tf.float32 if declared is None else declared.dtype)
        # Keras would cut off the fraction, and 51 / 255 * 255 lies just under 51.
        super().__init__(
            model, lambda x: model(x if dtype.is_floating else cast(x, dtype), training=False)
        )
        self._positions: dict[str, str] = {}
        if declared is not None:
            self.shape = tuple(declared.shape[1:])
            self.expect(dtype.as_numpy_dtype)

    def bind(self, space: Space) -> None:
        super().bind(space)
        if any(type(layer).__name__ == "Embedding" for layer in self.network._flatten_layers()):
            refuse_lookups(self.call, None, self.shape or space.shape)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        if self._weights:
            super().outputs(x)  # This builds a subclassed model, which only then can take weights.
            try:
                self.network.load_weights(self._weights)
            except Exception as error:
                raise ModelError(
                    f"The weights in {self._weights} do not load: {reason(error)}. "
                    "Build the network that they were saved from."
                ) from error
            self._weights = None
        outputs = super().outputs(x)
        self._positions = dict(zip(output_names(self.network, [*outputs]), outputs, strict=True))
        return {name: outputs[position] for name, position in self._positions.items()}

    def fit(self, x: Tensor) -> None:
        # A position also holds for a copy, whose layers Keras may have numbered otherwise.
        self.head = self._positions.get(self.head or "", self.head)
        super().fit(x)

    def tracer(self, x: Tensor) -> Tracer | None:
        return super().tracer(x) if self._dtype.is_floating else None

    def digest(self) -> str:
        digest = hashlib.sha256()
        for weight in self.network.get_weights():
            digest.update(weight.tobytes())
        return digest.hexdigest()


class TensorFlowTracer(Tracer):
    _failure: BaseException | None

    def __init__(self, runtime: TensorFlowRuntime, x: Tensor) -> None:
        self._runtime, self.network, self.framework = runtime, runtime.network, runtime.framework
        self._survey(x)
        self._observe = Compiled(self._observe_graph, runtime.input)
        self._plain = Compiled(self._gradient_graph, runtime.input)
        self._guided = Compiled(self._gradient_graph, runtime.input, tf.TensorSpec([], tf.int32))
        self._choices = [tf.constant(i) for i in range(len(self._map.layers))]
        self.observe(x)
        for layer in (None, 0):  # The first call of a graph optimises it.
            self.gradient(x, lambda logits, _: logits[:, 0], layer)

    def _survey(self, x: Tensor) -> None:
        sites: list[Site] = []

        def values(batch: Any) -> list[Any]:
            outputs, sites[:] = find_sites(self._runtime.forward, self.network, batch)
            tensors = [(site.input, site.output) for site in sites]
            return [tf.cast(tensor, tf.float32) for tensor in tf.nest.flatten([outputs, tensors])]

        outputs, *pairs = Compiled(values, self._runtime.input)(x)
        outputs = as_rows(outputs, len(x))
        calls = [
            Call(site.kind, site.name, site.axis, before, after)
            for site, before, after in zip(sites, pairs[::2], pairs[1::2], strict=True)
        ]
        self._map = map_layers(calls, outputs)
        self._width = outputs.shape[1]
        self.ending, self.floats = self._map.ending, self._map.floats
        self.layers = (
            self._map.layers if self._runtime.shows_neurons and not self._runtime.batch else ()
        )

    def observe(self, x: Tensor) -> tuple[Tensor, Activations]:
        outputs, *pooled = self._observe(x)
        return outputs, side_by_side(pooled)

    def gradient(self, x: Tensor, loss: Loss, layer: int | None) -> tuple[Tensor, Tensor]:
        self._loss, self._device, self._failure = loss, x.device, None
        threads, self._narrowed = torch.get_num_threads(), False
        if layer is None:
            logits, gradient = self._plain(x)
        else:
            logits, gradient = self._guided(x, self._choices[layer])
        if self._narrowed:
            torch.set_num_threads(threads)  # For this thread, and those that start later.
        if self._failure:
            raise self._failure
        return logits.to(x.device), gradient.to(x.device)

    def _layer_outputs(self, x: Any) -> tuple[Any, Any, list[Any]]:
        """Symbolic outputs, logits, and each layer's output with its channel axis."""
        outputs, sites = find_sites(self._runtime.forward, self.network, x)
        outputs = logits = tf.reshape(outputs, [-1, self._width])
        ends = [outputs]
        if self._map.last is not None:
            logits = tf.cast(sites[self._map.last].input, tf.float32)
            logits = tf.reshape(logits, [-1, self._width])
            ends = [logits, outputs]
        return (
            outputs,
            logits,
            [(sites[i].output, axis) for i, axis in self._map.axes.items()]
            + [(y, -1) for y in ends],
        )

    def _observe_graph(self, x: Any) -> list[Any]:
        outputs, _, layers = self._layer_outputs(x)
        return [outputs, *(part for layer in layers for part in _pool(*layer))]

    def _gradient_graph(self, x: Any, chosen: Any = None) -> list[Any]:
        """Forward, the objective's slopes from torch, then backward, all in one call."""
        _, logits, layers = self._layer_outputs(x)
        values, layers = [logits], [] if chosen is None else layers
        if layers:
            values += tf.switch_case(chosen, [lambda y=y: _pool(*y) for y in layers])
        slope, *pooled = tf.numpy_function(self._slopes, values, [tf.float32] * len(values))
        slopes = [tf.reshape(slope, tf.shape(logits))] + [
            tf.cond(
                chosen == i,
                lambda y=y: _unpool(y[0], y[1], values[2:], pooled),
                lambda y=y: tf.zeros_like(y[0]),
            )
            for i, y in enumerate(layers)
        ]
        ends = [logits, *(output for output, _ in layers)]
        (gradient,) = tf.gradients(ends, x, slopes, unconnected_gradients="zero")
        return [logits, tf.convert_to_tensor(gradient)]

    def _slopes(self, *arrays: np.ndarray) -> list[np.ndarray]:
        # This runs on one of TensorFlow's threads. If it started an OpenMP team, there would be
        # more of those threads than cores, which slows torch for as long as the process lives.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
            self._narrowed = True
        try:
            values = [torch.tensor(a, device=self._device, requires_grad=True) for a in arrays]
            with torch.enable_grad():
                value = self._loss(
                    values[0], side_by_side(values[1:]) if values[1:] else None
                ).sum()
            if value.requires_grad:
                slopes = torch.autograd.grad(value, values, materialize_grads=True)
                return [slope.contiguous().cpu().numpy() for slope in slopes]
        except BaseException as error:  # Raised here, it would come out as one of TensorFlow's.
            self._failure = error
        return [np.zeros_like(array) for array in arrays]


def _in_a_row(parts: list[Any]) -> Any:
    rows = (
        tf.reshape(part, [tf.shape(part)[0], part.shape[1:].num_elements() or -1]) for part in parts
    )
    return tf.concat([tf.cast(row, tf.float32) for row in rows], 1)


def _pool(layer: Any, axis: int) -> list[Any]:
    """A layer's (N, channels) spatial means, and its (N, 1) least and greatest values."""
    values, across = _positions(layer, axis)
    bounds = (reduce(values, (1, 2))[:, None] for reduce in (tf.reduce_min, tf.reduce_max))
    return [tf.reduce_mean(values, across), *bounds]


def _unpool(layer: Any, axis: int, bounds: list[Any], slopes: list[Any]) -> Any:
    """The backward pass of `_pool`."""
    values, across = _positions(layer, axis)
    result = tf.expand_dims(slopes[0], across) / tf.cast(tf.shape(values)[across], tf.float32)
    for bound, slope in zip(bounds, slopes[1:], strict=True):
        reached = tf.cast(values == bound[:, None], tf.float32)
        result += reached * (slope[:, None] / tf.reduce_sum(reached, (1, 2), keepdims=True))
    return tf.cast(tf.reshape(result, tf.shape(layer)), layer.dtype)


def _positions(layer: Any, axis: int) -> tuple[Any, int]:
    """The layer with its positions along one axis, and that axis."""
    values, shape = tf.cast(layer, tf.float32), tf.shape(layer)
    channels = 1 if layer.shape.rank == 1 else shape[axis]
    if axis == 1:
        return tf.reshape(values, [shape[0], channels, -1]), 2
    return tf.reshape(values, [shape[0], -1, channels]), 1

"""The Keras training loop, and training a copy of a Keras model."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import require
from deepxplore_py.models.adapter import WhiteboxAdapter
from deepxplore_py.models.backends.tensorflow.sites import tf
from deepxplore_py.models.loading.load import with_network
from deepxplore_py.models.runtime import pick
from deepxplore_py.models.spec import ModelSpec
from deepxplore_py.models.training.base import Loop, Trainee
from deepxplore_py.models.training.recipe import Recipe
from deepxplore_py.models.training.torch_loop import check_finite, seeded, shuffled
from deepxplore_py.spaces import Space

keras = require("keras", "tensorflow")

Batch = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Turns a batch in units, with its labels, into the batch to train on."""


class KerasTrainee(Trainee):
    def __init__(self, original: WhiteboxAdapter, fresh_seed: int | None) -> None:
        with _seeded_layers(fresh_seed or 0):
            self.network = _clone(original.network)
            if not self.network.built:
                self.network(original.example.cpu().numpy())
        forgotten = set() if fresh_seed is None else _learnt(original.network)
        for ours, theirs in zip(self.network.weights, original.network.weights, strict=True):
            if id(theirs) not in forgotten:
                ours.assign(theirs)
        self.model = cast(WhiteboxAdapter, with_network(original, self.network))
        self.weights = self.network.trainable_variables

    def fit(
        self, x: Tensor, y: Tensor, recipe: Recipe, *, seed: int, batch: Batch | None = None
    ) -> None:
        device, step = self.model.example.device, 0
        with seeded(seed, device):
            for _ in range(recipe.epochs):
                for inputs, labels in shuffled(x, y, recipe, device):
                    inputs, labels = batch(inputs, labels) if batch else (inputs, labels)
                    rate = recipe.learning_rate * recipe.rate(step, len(x))
                    array = self.model.preprocess(inputs).float().contiguous().cpu().numpy()
                    loss = self._step(array, labels.cpu().numpy(), rate)
                    step += 1
                check_finite(torch.tensor(float(loss)))

    @cached_property
    def _step(self) -> Any:
        """One step of Adam. It is traced once, and so keeps its moments from fit to fit."""
        optimizer = keras.optimizers.Adam(epsilon=1e-8)
        optimizer.build(self.weights)

        def step(x: Any, y: Any, rate: Any) -> Any:
            with tf.GradientTape() as tape:
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, self._logits(x))
                loss = tf.reduce_mean(losses) + sum(self.network.losses)
            optimizer.learning_rate = rate
            gradients = tape.gradient(loss, self.weights, unconnected_gradients="zero")
            optimizer.apply(gradients, self.weights)
            return loss

        inputs = tf.TensorSpec([None, *self.model.example.shape[1:]])
        labels, rate = tf.TensorSpec([None], tf.int64), tf.TensorSpec([])
        return tf.function(step, input_signature=[inputs, labels, rate])

    def _logits(self, x: Any) -> Any:
        outputs = tf.cast(pick(self.network(x, training=True), self.model.runtime.head), tf.float32)
        outputs = tf.reshape(outputs, [tf.shape(x)[0], -1])
        if self.model.kind == "sigmoids":
            outputs = tf.clip_by_value(outputs, 1e-7, 1 - 1e-7)
            return tf.math.log(outputs / (1 - outputs))
        if self.model.kind != "probabilities":
            return tf.pad(outputs, [[0, 0], [int(self.model.binary), 0]])
        outputs = tf.concat([1 - outputs, outputs], 1) if self.model.binary else outputs
        return tf.math.log(tf.maximum(outputs, 1e-30))

    def _hand_over(self, loop: Loop, x: Tensor, y: Tensor, seed: int) -> None:
        with _seeded_layers(seed):
            loop(self.network, x.contiguous().numpy(), y.numpy())

    def save(self, stem: Path) -> ModelSpec:
        if self.model.spec.factory:  # Its code may define layers that no file can.
            self.network.save_weights(f"{stem}.weights.h5")
            return self.spec(self.model.spec.source, weights=f"{stem}.weights.h5")
        self.network.save(f"{stem}.keras")
        return self.spec(f"{stem}.keras")


def tf_dataset(x: np.ndarray, y: np.ndarray, space: Space) -> Any:
    """Stored inputs as a `tf.data.Dataset` of (input in units, label)."""
    data = tf.data.Dataset.from_tensor_slices((x, y))
    scale = 255 if space.step else 1
    return data.map(lambda x, y: (tf.cast(x, tf.float32) / scale, y))


def _learnt(network: Any) -> set[int]:
    """The ids of what training changes: weights, and the statistics of unfrozen batch norms."""
    statistics = (
        weight
        for layer in network._flatten_layers()
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        for weight in layer.weights
    )
    return set(map(id, [*network.trainable_weights, *statistics]))


def _clone(network: Any) -> Any:
    """The same layers with new weights. Layers that training cannot change are shared."""

    def clone_layer(layer: Any) -> Any:
        fixed = isinstance(layer, keras.layers.Lambda | keras.layers.Normalization)
        return layer if fixed else type(layer).from_config(layer.get_config())

    if not isinstance(network, keras.Sequential | keras.Function):
        return clone_layer(network)
    return keras.models.clone_model(network, clone_function=clone_layer, recursive=True)


@contextmanager
def _seeded_layers(seed: int) -> Iterator[None]:
    """Keras draws the seeds of new initialisers and dropout layers from Python's stream."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)

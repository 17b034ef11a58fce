"""Faults, planted in a copy of a Keras network before it is converted."""

import keras
import numpy as np
from keras import layers, ops

CONVOLUTIONS = (layers.Conv2D, layers.DepthwiseConv2D)
WEIGHTED = (*CONVOLUTIONS, layers.Dense)
FUSED = (layers.BatchNormalization, layers.Add, layers.Activation)


def places(model, fault: str) -> list[str]:
    """The layers that can have this fault."""

    def suits(layer) -> bool:
        if fault in ("padding", "transposed"):
            return isinstance(layer, CONVOLUTIONS) and layer.kernel_size[0] > 1
        if fault in ("epsilon", "bias", "sleeping-any"):
            return isinstance(layer, layers.BatchNormalization)
        if fault in ("scale", "channels"):
            return isinstance(layer, WEIGHTED) and layer.kernel.shape[-2] > 1
        if fault == "sleeping":  # Nothing can exceed the peak of a ReLU6.
            return isinstance(layer, layers.Activation) and layer.activation.__name__ != "relu6"
        return isinstance(layer, layers.Activation)

    return [layer.name for layer in model.layers if suits(layer)]


def fused_with(model, name: str) -> list[str]:
    """A weighted layer, its batch norm, sum and activation, which a converter may make one."""
    chains = []
    for layer in model.layers:
        if isinstance(layer, WEIGHTED):
            chains.append([layer])
        elif isinstance(layer, FUSED):
            sources = [x._keras_history.operation for x in keras.tree.flatten(layer.input)]
            for chain in chains:
                if chain[-1] in sources and not isinstance(chain[-1], layers.Activation):
                    chain.append(layer)
    names = [[layer.name for layer in chain] for chain in chains]
    return sorted({own for chain in names if name in chain for own in chain})


def plant(model, fault: str, name: str, seeds: np.ndarray, rng):
    if fault == "softmax":
        return keras.Model(model.inputs[0], layers.Softmax(name="again")(model.outputs[0]))
    if fault == "classes":
        y = model.outputs[0]
        return keras.Model(model.inputs[0], ops.concatenate([y[:, 1:], y[:, :1]], 1))
    if fault == "normalised":
        image = keras.Input(model.input_shape[1:])
        return keras.Model(image, model(layers.Rescaling(2, -1)(image)))
    old = model.get_layer(name)
    peak = float(np.max(keras.Model(model.inputs[0], old.output)(seeds)))
    config, weights = old.get_config(), old.get_weights()
    before = after = lambda x: x
    if fault == "padding":
        side, config["padding"] = old.kernel_size[0] // 2, "valid"
        pads = [(0, 0), (side, side), (side, side), (0, 0)]
        mode = "reflect" if old.strides[0] == 1 else "constant"  # The latter is how torch pads.
        before = lambda x: ops.pad(x, pads, mode)  # noqa: E731
    elif fault == "epsilon":
        config["epsilon"] = 1e-5
    elif fault == "scale":
        weights[0] = weights[0] * rng.choice([0.7, 1.25])
    elif fault == "transposed":
        weights[0] = weights[0].swapaxes(0, 1)
    elif fault == "channels":
        weights[0] = np.roll(weights[0], 1, -2)
    elif fault == "bias":
        weights[1] = 0 * weights[1]
    elif fault == "activation":
        config["activation"] = str(rng.choice(["leaky_relu", "silu", "tanh"]))
    elif fault == "no-activation":
        config["activation"] = "linear"
    elif fault == "wrap":
        after = lambda y: ops.where(y > 0.4 * peak, y - 0.8 * peak, y)  # noqa: E731
    else:
        after = lambda y: ops.minimum(y, peak * (0.25 if fault == "clip" else 1.05))  # noqa: E731
    new = type(old).from_config(config)

    def call(layer, *args, **kwargs):
        return after(new(before(args[0]))) if layer is old else layer(*args, **kwargs)

    planted = keras.models.clone_model(model, clone_function=lambda own: own, call_function=call)
    new.set_weights(weights)
    return planted

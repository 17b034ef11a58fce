"""Check a Keras port of a PyTorch model. Needs the `tensorflow` extra.

The second port has a slip that accuracy does not show: its activations leak.
"""

from functools import partial

import keras
from keras import layers

from deepxplore_py import demo, generate


def port(original, activation):
    """LeNet-1 in Keras, with the original's weights."""
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(4, 5, padding="same", activation=activation),
            layers.MaxPool2D(),
            layers.Conv2D(12, 5, padding="same", activation=activation),
            layers.MaxPool2D(),
            layers.Permute((3, 1, 2)),  # PyTorch flattens channel by channel.
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ],
        name="port",
    )
    weights = [parameter.detach().numpy() for parameter in original.parameters()]
    model.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights])
    return model


original = demo.lenet1()
leaky = partial(keras.activations.leaky_relu, negative_slope=0.02)
for name, activation in [("faithful", "relu"), ("leaky", leaky)]:
    run = generate(
        [original, port(original, activation)],
        demo.digits(),
        num_seeds=100,
        out=f"deepxplore-{name}-port",
    )
    print(f"\nThe {name} port\n\n{run}")

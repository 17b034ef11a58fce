"""Train a network with Lipschitz constant 1, and have its radii proved.

    python examples/lipschitz_network.py [DIGITS.npz]

The file holds 28x28 images `x` and labels `y`. Without one, the demo's 500 digits are used.
"""

import sys

import torch

from deepxplore_py import certify_inputs, demo, load_data
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import lipschitz_mlp, margin_loss
from deepxplore_py.runs.rounding import show_lower, show_upper


def loss(network, x, y):
    return margin_loss(network(x), y, radius=1.5, constant=network.pair_constants())


if __name__ == "__main__":
    data = load_data(sys.argv[1]) if len(sys.argv) > 1 else demo.digits()
    held_out = len(data) // 5
    x, y = data.batch(slice(held_out, None)), torch.as_tensor(data.y[held_out:])

    torch.manual_seed(0)
    network = lipschitz_mlp(28 * 28, 10, hidden=(128, 128))
    fit(network, x, y, Recipe(epochs=15, learning_rate=0.02), loss=loss)

    for model in certify_inputs([network, demo.lenet5()], data.take(slice(held_out))).models:
        radius, margin = model.summary("radius").median, model.summary("margin").median
        print(f"{model.name}: Lipschitz constant {show_upper(model.lipschitz)}")
        print(f"  median L2 radius {show_lower(radius)} (proved)")
        print(f"  median margin {show_upper(margin)} (found)")

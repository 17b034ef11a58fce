"""Train one network for every trade-off between accuracy and robustness, at two widths.

    python examples/once_for_all.py [DIGITS.npz]

The file holds 28x28 images `x` and labels `y`. Without one, the demo's 500 digits are used.
"""

import sys

import torch
from torch import nn

from deepxplore_py import demo, load_data, load_models
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import AdversarialLoss, OnceForAll, adversarial_examples

EPS = 0.15

if __name__ == "__main__":
    data = load_data(sys.argv[1]) if len(sys.argv) > 1 else demo.digits()
    held_out = len(data) // 5
    x, y = data.batch(slice(None)), torch.as_tensor(data.y)

    torch.manual_seed(0)
    original = nn.Sequential(
        *(nn.Conv2d(1, 8, 4, stride=2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 6 * 6, 10)),
    )
    network = OnceForAll(original, widths=(0.5, 1.0))
    recipe = Recipe(epochs=10, batch_size=32, learning_rate=0.01)
    fit(network, x[held_out:], y[held_out:], recipe, loss=AdversarialLoss(eps=EPS))
    network.save("digits.oat")

    x, y = x[:held_out], y[:held_out]
    sources = [f"digits.oat,lam={lam},width={width}" for width in (1, 0.5) for lam in (0, 0.3, 1)]
    for source, model in zip(sources, load_models(sources, data), strict=True):
        attacked = adversarial_examples(model, x, y, eps=EPS, steps=20)
        clean, robust = ((model.predict(z).argmax(1) == y).float().mean() for z in (x, attacked))
        print(f"{source:30} accuracy {clean:.0%}, under attack {robust:.0%}")

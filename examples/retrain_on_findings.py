"""Retrain two LeNets against occlusion, with a training loop of your own.

The demo's 500 digits only show the steps. To keep accuracy, give your real training set.
"""

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from deepxplore_py import demo, retrain


def train(network, x, y):
    """Called in each round with a copy of each model. Leave it out to use the built-in loop."""
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    for inputs, labels in DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True):
        optimizer.zero_grad()
        functional.cross_entropy(network(inputs), labels).backward()
        optimizer.step()


models = [demo.lenet1, demo.lenet5]
result = retrain(
    models,
    demo.digits(),
    constraints="occlusion",
    rounds=5,
    train=train,
    out="deepxplore-retrained",
)
print(result)

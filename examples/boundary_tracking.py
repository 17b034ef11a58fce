"""Watch the decision boundary move while a plain PyTorch loop trains.

    python examples/boundary_tracking.py [DIGITS.npz]

The file holds 28x28 images `x` and labels `y`. Without one, the demo's 500 digits are used.
"""

import sys

import torch
from torch import nn

from deepxplore_py import demo, load_data
from deepxplore_py.robust import BoundaryTracker

if __name__ == "__main__":
    data = load_data(sys.argv[1]) if len(sys.argv) > 1 else demo.digits()
    held_out = len(data) // 5
    train, test = data.take(slice(held_out, None)), data.take(slice(held_out))
    x, y = train.batch(slice(None)) / 255, torch.as_tensor(train.y)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    with BoundaryTracker(train, test, out="deepxplore-boundary", samples=64) as tracker:
        for _ in range(10):
            for rows in torch.randperm(len(x)).split(32):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
                optimizer.step()
            tracker.record(model)

    for record in tracker.records:
        if (record.split, record.group, record.norm) == ("test", "correct", "l2"):
            margin = f"{record.mean:.2f} ± {record.standard_error:.2f}"
            print(f"epoch {record.epoch:2}: accuracy {record.accuracy:.0%}, L2 margin {margin}")
    print("See deepxplore-boundary/margins.png and margins.csv")

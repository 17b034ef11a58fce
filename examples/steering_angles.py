"""Find camera faults that make three steering models turn opposite ways.

    python examples/steering_angles.py [FRAMES.npz]

The file holds frames `x` and angles `y` in radians. Without one, simple roads are drawn.
"""

import sys

import torch
from torch import nn

from deepxplore_py import ModelSpec, generate, load_data


def drawn_roads(count=300, side=48):
    """A bright lane on dark ground, which bends as far as the wheel should turn."""
    torch.manual_seed(0)
    angles = torch.rand(count) - 0.5
    distance, across = torch.linspace(1, 0, side)[:, None], torch.linspace(-1, 1, side)
    lane = (across - angles[:, None, None] * distance**2).abs() < 0.3 * (1.2 - distance)
    frames = 0.2 + 0.4 * lane[:, None] + 0.1 * torch.rand(count, 3, side, side)
    return load_data((frames.mul(255).byte(), angles))


def train(data, width, epochs=25):
    torch.manual_seed(width)
    model = nn.Sequential(
        *(nn.Conv2d(3, width, 5, stride=3), nn.ReLU()),
        *(nn.Conv2d(width, 2 * width, 5, stride=3), nn.ReLU()),
        *(nn.Flatten(), nn.LazyLinear(32), nn.ReLU(), nn.Linear(32, 1)),
    )
    x, y = data.batch(slice(None)) / 255, torch.as_tensor(data.y).float()
    model(x[:1])
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(32):
            optimiser.zero_grad()
            nn.functional.mse_loss(model(x[rows] * 2 - 1)[:, 0], y[rows]).backward()
            optimiser.step()
    return ModelSpec(model, name=f"width{width}", mean=0.5, std=0.5)


if __name__ == "__main__":
    data = load_data(sys.argv[1]) if len(sys.argv) > 1 else drawn_roads()
    run = generate(
        [train(data, width) for width in (6, 8, 12)],
        data,
        num_seeds=100,
        tolerance=0.2,
        opposite_signs=True,
        out="deepxplore-steering",
    )
    print(run)
    for finding in sorted(run.findings, key=lambda finding: -finding.gap)[:3]:
        print(finding.file, "steers", [round(angle, 2) for angle in finding.labels])

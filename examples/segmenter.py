"""May a segmenter's new version be shipped? To be quicker, it looks at each pixel alone.

Both find the ink of a digit on grey paper. Their task is told from their outputs.
"""

import numpy as np
import torch
from torch import nn

from deepxplore_py import compare, demo

digits = demo.digits().x[:200]
pictures, masks = (90 + digits * 0.4).astype(np.uint8), digits[..., 0] > 127


def trained(kernel):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(1, 8, kernel, padding="same", padding_mode="replicate"), nn.ReLU()
    )
    net.append(nn.Conv2d(8, 2, 1))
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    x, y = torch.tensor(pictures[:100]).permute(0, 3, 1, 2) / 255, torch.tensor(masks[:100]).long()
    for _ in range(300):
        rows = torch.randint(100, (8,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimiser.step()
    return net


result = compare(
    trained(kernel=9),
    trained(kernel=1),
    (pictures[100:], masks[100:]),
    constraints="lighting",
    out="deepxplore-segmenter",
)
print(result)

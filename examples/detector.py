"""Test a detector: a patch that leaves most of a digit in sight makes it miss or misread it.

The detector is made here, from a classifier that looks at each quarter of a sheet of four digits.
A published one needs no code: deepxplore generate -m yolov8n.onnx --seeds photos/ --out run
"""

import torch
from torch import nn

from deepxplore_py import ModelSpec, augment, demo, generate


class Quarters(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier = demo.lenet5()

    def forward(self, sheets):
        tiles = sheets.unfold(2, 28, 28).unfold(3, 28, 28).reshape(-1, 1, 28, 28)
        return self.classifier(tiles).view(len(sheets), 4, 10)


def decode(logits):
    """To (N, boxes, 4) corners in 0..1, and (N, boxes, classes) probabilities."""
    corners = torch.tensor([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]], device=logits.device)
    return torch.cat([corners, corners + 0.5], 1).expand(len(logits), 4, 4), logits.softmax(2)


sheets = demo.digits().x[:80].reshape(20, 2, 2, 28, 28).swapaxes(2, 3).reshape(20, 56, 56, 1)
run = generate(
    [ModelSpec(Quarters(), decode=decode)],
    sheets,
    constraints="occlusion:size=7x7",
    out="deepxplore-detector",
)
print(run)
print("For example:", run.findings[0].labels[0]["events"][0])
print(augment(run, out="deepxplore-detector-labels", format="coco"))

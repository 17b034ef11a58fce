"""Answers, drawn on the picture of their input."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

ANSWERED: Colour = (0, 200, 255)
DISPUTED: Colour = (255, 40, 90)
"""The two stay apart for the colour-blind."""
_CLASSES = np.array(
    [ANSWERED, (255, 225, 60), (60, 90, 255), (255, 255, 255), (0, 170, 130), (160, 130, 255)]
)
SMALLEST = 256
"""A smaller picture is enlarged, so that a line hides little of it."""


def canvas(picture: np.ndarray) -> Image.Image:
    image = Image.fromarray(picture if picture.shape[2] == 3 else picture[..., 0]).convert("RGB")
    times = -(-SMALLEST // max(image.size))
    return image.resize((times * image.width, times * image.height), Image.Resampling.NEAREST)


def draw_box(
    image: Image.Image,
    box: Sequence[float],
    colour: Colour,
    text: str = "",
    *,
    dashed: bool = False,
) -> None:
    """`box` is in shares of the image. A box with a caption is drawn bolder."""
    unit, draw = max(image.size) / SMALLEST, ImageDraw.Draw(image)
    x, y = np.sort(np.clip(np.reshape(box, (2, 2)), 0, 1) * np.subtract(image.size, 1), 0).T
    path = np.array([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1]), (x[0], y[0])])
    for start, end in pairwise(path):
        dashes = int(np.abs(end - start).max() / (12 * unit)) + 1 if dashed else 0
        points = np.linspace(start, end, 2 * dashes + 2)
        for dash in points.reshape(-1, 4).tolist():
            draw.line(dash, colour, round((2.5 if text else 1.5) * unit))
    if text:
        font, pad = ImageFont.load_default(15 * unit), 2 * unit
        width, height = draw.textbbox((0, 0), text, font)[2:]
        left = max(min(x[0], image.width - width - 2 * pad), 0)
        top = max(y[0] - height - pad, 0)
        draw.rectangle((left, top, left + width + 2 * pad, top + height + pad), colour)
        draw.text((left + pad, top), text, "white", font)


def draw_mask(image: Image.Image, labels: np.ndarray, disputed: np.ndarray) -> np.ndarray:
    """Each class but the first is a tint, and what is disputed is hatched."""
    rows = np.arange(image.height)[:, None] * labels.shape[0] // image.height
    columns = np.arange(image.width) * labels.shape[1] // image.width
    labels, disputed, pixels = labels[rows, columns], disputed[rows, columns], np.array(image)
    tinted = labels > 0
    pixels[tinted] = 0.45 * pixels[tinted] + 0.55 * _CLASSES[(labels[tinted] - 1) % len(_CLASSES)]
    diagonals = np.add.outer(np.arange(image.height), np.arange(image.width))
    pixels[disputed & (diagonals * SMALLEST // max(image.size) % 8 < 4)] = DISPUTED
    return pixels

"""Re-judge a run folder from its files alone, with no code of deepxplore_py."""

import json
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

from benchmarks import peers


def sound_share(folder: Path, networks: Sequence[nn.Module], seeds: np.ndarray) -> float:
    """The share of findings on (N, H, W) seeds that are within budget and split the networks."""
    findings = [json.loads(line) for line in (folder / "findings.jsonl").read_text().splitlines()]
    images = np.stack([np.array(Image.open(folder / finding["file"])) for finding in findings])
    within = [
        within_budget(finding["constraint"], seeds[finding["seed_index"]], image)
        for finding, image in zip(findings, images, strict=True)
    ]
    return float(np.mean(peers.split(peers.probabilities(networks, images[:, None])) & within))


def within_budget(constraint: str, seed: np.ndarray, image: np.ndarray) -> bool:
    kind, _, settings = constraint.partition(":")
    options = dict(setting.split("=") for setting in settings.split(","))
    change = image.astype(int) - seed
    if kind == "linf":
        return np.abs(change).max() <= Fraction(options["eps"]) * 255
    if kind == "lighting":
        shift = change.flat[np.abs(change).argmax()]
        even = (image == np.clip(seed.astype(int) + shift, 0, 255)).all()
        return even and abs(shift) <= Fraction(options["max"]) * 255
    size = np.array(options["size"].split("x"), int)
    changed = np.argwhere(change)[:, :2]
    if kind == "blackout":
        return not image[change != 0].any() and _coverable(changed, size, int(options["count"]))
    corner = np.array(options["at"].split("x"), int) if "at" in options else changed.min(0)
    return bool(_inside(changed, corner, size).all())


def _inside(points: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    return ((points >= corner) & (points < corner + size)).all(1)


def _coverable(points: np.ndarray, size: np.ndarray, squares: int) -> bool:
    """Some square covers the topmost point, and may as well begin in that point's row."""
    if not len(points) or not squares:
        return not len(points)
    corners = (points[0] - (0, left) for left in range(size[1]))
    return any(_coverable(points[~_inside(points, c, size)], size, squares - 1) for c in corners)

"""Pictures of a trigger, recovered from the samples that hold it."""

import numpy as np
from PIL import Image, ImageDraw

from deepxplore_py.poison import Patch, Pattern, Ranking, Trigger
from deepxplore_py.poison.views import described, detail

_AVERAGED = 512
_PLOT = 160
_INKS = {1: [(60, 60, 60)], 3: [(214, 48, 49), (32, 150, 70), (40, 90, 210)]}


def trigger_pictures(audit: Ranking, trigger: Trigger) -> dict[str, np.ndarray]:
    """Pixels by their captions."""
    holders = audit.data.x[trigger.rows[:_AVERAGED]]
    if isinstance(trigger.mark, Patch):
        return _patch(trigger.mark, holders[:1])
    if not isinstance(trigger.mark, Pattern):
        return {}
    plain, pictures = audit.data.x[_lookalikes(audit, trigger)], {}
    if "pattern" in trigger.mark.shows:
        difference = _stretched(holders.mean(0) - plain.mean(0))
        pictures["The pattern, with its contrast raised"] = audit.data.space.picture(difference)
    if "tones" in trigger.mark.shows:
        pictures["Their levels (up) against the usual ones (across)"] = _curves(holders, plain)
    if "sharpness" in trigger.mark.shows:
        change = described(holders, detail).mean(0) - described(plain, detail).mean(0)
        pictures["Where they have lost fine detail (dark)"] = _stretched(change.numpy()[..., None])
    pictures["On a sample"] = audit.data.space.picture(holders[0])
    return {caption: pixels for caption, pixels in pictures.items() if pixels is not None}


def _patch(patch: Patch, holder: np.ndarray) -> dict[str, np.ndarray]:
    top, left = patch.locate(holder)[1][0]
    # Black, grey and white patches all stand out against blue.
    backdrop = np.full((*holder.shape[:3], 3), (120, 150, 215), np.uint8)
    pixels = patch.pixels[..., :3] if holder.shape[3] >= 3 else patch.pixels[..., :1]
    alone = Patch(pixels, patch.mask, patch.corner).stamp(backdrop, (top, left))[0]
    height, width = patch.mask.shape
    close = alone[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    return {"The trigger": close, "Its place": alone, "On a sample": holder[0]}


def _lookalikes(audit: Ranking, trigger: Trigger) -> np.ndarray:
    """Sound rows of the classes that the trigger's look like, in the same shares."""
    sound, rng = ~audit.evidence.flagged, np.random.default_rng(0)
    classes, counts = np.unique(trigger.classes[:_AVERAGED], return_counts=True)
    pools = [np.flatnonzero(sound & (audit.labels == each)) for each in classes]
    drawn = [rng.choice(pool, 4 * n) for pool, n in zip(pools, counts, strict=True) if len(pool)]
    return np.concatenate(drawn) if drawn else np.flatnonzero(sound)[:_AVERAGED]


def _stretched(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, (0.01, 0.99))
    return (255 * (values - low) / max(high - low, 1e-9)).clip(0, 255).astype(np.uint8)


def _curves(holders: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """The tone curve of each channel, found by matching quantiles, over the diagonal."""
    side, shares = 2 * _PLOT, np.linspace(0.002, 0.998, 64)
    canvas = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(canvas)
    pen.line([0, side, side, 0], (200, 200, 200), width=2)
    for channel, ink in enumerate(_INKS[3 if holders.shape[3] >= 3 else 1]):
        across, up = (np.quantile(x[..., channel], shares) / 255 for x in (plain, holders))
        pen.line((side * np.stack([across, 1 - up], 1)).ravel().tolist(), ink, width=4)
    return np.asarray(canvas.reduce(2))

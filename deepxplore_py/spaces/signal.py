"""Real values over time, in their own units: sensor windows, waveforms and audio features."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from deepxplore_py.spaces.base import Space
from deepxplore_py.spaces.preprocess import Preprocess

_WIDTH, _HEIGHT = 480, 160
_MOST_CURVES = 6
"""More channels than this are drawn as a heat map."""
_PAPER, _RULE, _SEED, _LINE = (255, 255, 255), (230, 230, 226), (176, 182, 194), (20, 60, 150)
_HEAT = np.array([(40, 12, 84), (48, 104, 142), (53, 183, 121), (253, 231, 37)])
_SHADES = np.stack(
    [np.interp(np.linspace(0, 3, 32), range(4), ramp) for ramp in _HEAT.T], 1
).astype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class Signals(Space):
    """Raw signals are (N, channels, time). Stored ones keep the shape that they were given in."""

    given: tuple[int, ...]
    """One stored input, which may have axes of length one."""
    time_first: bool
    """Whether time comes before the channels in a stored input."""

    kind = "signal"
    plural = "signals"
    unit = "the signal's own units"
    default_constraints = ("gain", "offset", "noise", "dropout", "burst")
    model_options = frozenset({"layout"})

    @classmethod
    def of(cls, given: tuple[int, ...], *, time_axis: int | None = None) -> "Signals":
        """Inputs with one or two axes longer than 1. Unless it is named, time is the longer."""
        axes = [axis for axis, length in enumerate(given) if length > 1]
        time = max(axes, key=given.__getitem__) if time_axis is None else time_axis
        channels = int(np.prod(given)) // given[time]
        time_first = time == axes[0] and (channels > 1 or time == 0)
        return cls(shape=(channels, given[time]), given=given, time_first=time_first)

    def __str__(self) -> str:
        return "signals of {1:,} steps in {0} channel(s)".format(*self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.given

    def batch(self, x: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return torch.from_numpy(self._by_channel(x).astype(np.float64, order="C")).to(device)

    def _by_channel(self, x: np.ndarray) -> np.ndarray:
        if self.time_first:
            return x.reshape(len(x), *self.shape[::-1]).transpose(0, 2, 1)
        return x.reshape(len(x), *self.shape)

    def stored(self, x: Tensor) -> np.ndarray:
        return (x.mT if self.time_first else x).reshape(len(x), *self.given).cpu().numpy()

    def arrangements(self, wanted: Preprocess, *, free_layout: bool) -> list[Preprocess]:
        """As the user gave them first, since that is most likely what their model takes."""
        if not free_layout:
            return [wanted]
        plain = replace(wanted, layout="nhwc" if self.time_first else "nchw")
        return [replace(plain, shape=self.given), plain, plain.transposed()]

    def picture(self, x: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
        """A curve for each channel with the seed's in grey behind it, or a heat map of many."""
        both = self._by_channel(np.stack([x if seed is None else seed, x])).astype(float)
        curves = self.shape[0] <= _MOST_CURVES
        # A heat map keeps the seed's scale, so that the two can be told apart by their colours.
        scaled = both if curves else both[:1]
        low, high = scaled.min((0, 2), keepdims=True), scaled.max((0, 2), keepdims=True)
        before, after = (both - low) / np.where(high > low, high - low, 1)
        return _curves(before, after) if curves else _heat_map(after)

    def change_map(self, seed: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Under curves, the change is drawn as an area in each lane. Under a heat map, as one."""
        before, after = self._by_channel(np.stack([seed, x])).astype(float)
        change = (after - before) / np.ptp([before, after], axis=(0, 2))[:, None].clip(1e-300)
        low, high = _columns(change)
        change = np.where(high > -low, high, low).astype(np.float32)
        lanes, depth = np.divmod(np.arange(_HEIGHT) * len(change), _HEIGHT)
        if len(change) > _MOST_CURVES:
            return change[::-1][lanes, :, None]
        # The rows next to a lane's middle show any change, however small.
        up = (1 - 2 * (depth + len(change) / 2) / _HEIGHT)[:, None]
        reach = (abs(up) - 1.5 * len(change) / _HEIGHT).clip(0) * abs(change).max() / 0.8
        side = np.sign(up).astype(np.float32)
        return (side * (change[lanes] * side > reach.astype(np.float32)))[..., None]


def _columns(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest in each column of pixels, so that a short burst still shows."""
    starts = np.arange(_WIDTH) * signal.shape[1] // _WIDTH
    return np.minimum.reduceat(signal, starts, 1), np.maximum.reduceat(signal, starts, 1)


def _curves(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each channel, scaled to 0..1, in a lane of its own."""
    canvas = Image.new("RGB", (_WIDTH, _HEIGHT), _PAPER)
    pen, lane = ImageDraw.Draw(canvas), _HEIGHT / len(after)
    for number in range(1, len(after)):
        pen.line([0, lane * number, _WIDTH, lane * number], _RULE)
    behind = [] if np.array_equal(before, after) else [(before, _SEED)]
    for signal, colour in (*behind, (after, _LINE)):
        if signal.shape[1] > 2 * _WIDTH:
            signal = np.stack(_columns(signal), 2).reshape(len(signal), -1)
        across = (np.arange(signal.shape[1]) + 0.5) * _WIDTH / signal.shape[1]
        for number, channel in enumerate(signal):
            down = lane * (number + 0.9 - 0.8 * channel)
            pen.line(np.stack([across, down], 1).ravel().tolist(), colour, width=2)
    return np.asarray(canvas)


def _heat_map(signal: np.ndarray) -> np.ndarray:
    """Time runs to the right, and the first channel is at the bottom, as in a spectrogram."""
    shades = (signal[::-1].clip(0, 1) * (len(_SHADES) - 1)).round().astype(int)
    image = Image.fromarray(_SHADES[shades])
    return np.asarray(image.resize((_WIDTH, _HEIGHT), Image.Resampling.NEAREST))

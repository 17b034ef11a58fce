"""Real values over time, in their own units: sensor windows, waveforms and audio features."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from deepxplore_py.spaces.base import Space
from deepxplore_py.spaces.preprocess import Preprocess

_WIDTH = _HEIGHT = 160
_MOST_CURVES = 6
"""More channels than this are drawn as a heat map."""
_SEED, _LINE = (190, 196, 206), (20, 80, 180)
_HEAT = np.array([(33, 82, 166), (246, 246, 246), (200, 72, 24)])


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
        low, high = both.min((0, 2), keepdims=True), both.max((0, 2), keepdims=True)
        before, after = (both - low) / np.where(high > low, high - low, 1)
        return _curves(before, after) if len(after) <= _MOST_CURVES else _heat_map(after)

    def change_map(self, seed: np.ndarray, x: np.ndarray) -> np.ndarray:
        before, after = self._by_channel(np.stack([seed, x])).astype(float)
        change = (after - before) / np.ptp([before, after], axis=(0, 2))[:, None].clip(1e-300)
        lanes = change if len(change) <= _MOST_CURVES else change[::-1]
        # No step is dropped, so that a short burst in a long signal still shows.
        across = np.arange(_WIDTH) * lanes.shape[1] // _WIDTH
        high, low = (f.reduceat(lanes, across, 1) for f in (np.maximum, np.minimum))
        return np.where(high > -low, high, low)[np.arange(_HEIGHT) * len(lanes) // _HEIGHT, :, None]


def _curves(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each channel, scaled to 0..1, in a lane of its own. Drawn large and shrunk, to be smooth."""
    canvas = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), "white")
    pen, lane = ImageDraw.Draw(canvas), canvas.height / len(after)
    across = np.linspace(0, canvas.width - 1, after.shape[1])
    for signal, colour in ((before, _SEED), (after, _LINE)):
        for number, channel in enumerate(signal):
            down = lane * (number + 0.9 - 0.8 * channel)
            pen.line(np.stack([across, down], 1).ravel().tolist(), colour, width=2)
    return np.asarray(canvas.reduce(2))


def _heat_map(signal: np.ndarray) -> np.ndarray:
    """Time runs to the right, and the first channel is at the bottom, as in a spectrogram."""
    colours = [np.interp(signal[::-1], (0, 0.5, 1), ramp) for ramp in _HEAT.T]
    image = Image.fromarray(np.stack(colours, 2).astype(np.uint8))
    return np.asarray(image.resize((_WIDTH, _HEIGHT), Image.Resampling.NEAREST))

"""A straight line through each channel's values, by least squares."""

from torch import Tensor

LEAST_POINTS = 6


class Lines:
    """From `x` to `y`, at the points where `used` is 1. Each is (channels, points)."""

    def __init__(self, x: Tensor, y: Tensor, used: Tensor) -> None:
        count = used.sum(1)
        self._count, self._x0, self._y0 = (
            count,
            *((t * used).sum(1) / count.clamp_min(1) for t in (x, y)),
        )
        self._dx, self._dy = (x - self._x0[:, None]) * used, (y - self._y0[:, None]) * used
        self._spread, products = self._dx.square().sum(1), (self._dx * self._dy).sum(1)
        self.gain = (products / self._spread).nan_to_num(1, 1, 1)
        self.common_gain = float(products.sum() / self._spread.sum())
        self.error = float(((y - x) * used).square().sum() / count.sum())
        """The mean square of `y - x`."""
        self.are_known = bool(count.max() >= LEAST_POINTS)

    def residual(self, gain: Tensor | float) -> float:
        """The mean square that remains with this gain, and the best shift for it."""
        gain = gain[:, None] if isinstance(gain, Tensor) else gain
        freedom = (self._count - 2).clamp_min(0).sum()
        return float((self._dy - gain * self._dx).square().sum() / freedom)

    def shift(self, gain: Tensor | float) -> Tensor:
        return self._y0 - gain * self._x0

    def clear_gains(self, noise: float) -> Tensor:
        """The gains that differ from 1 by more than noise of this mean square explains."""
        effect = (self.gain - 1).square() * self._spread / self._count.clamp_min(1)
        clear = (effect > noise) & (self._count >= LEAST_POINTS)
        return self.gain[clear] if clear.any() else self.gain

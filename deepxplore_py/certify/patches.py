"""Linear forms over a layer that are zero outside a small block each.

A neuron of a convolution depends on its receptive field only. Carrying that block backward, and
not the whole layer, is what makes bounds on convolutions cheap.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from deepxplore_py.models.graph.ops import Frame, Window


@dataclass(frozen=True, eq=False)
class Forms:
    """Linear forms over all elements of a layer."""

    values: Tensor
    """(size, forms), or (channels, height, width, forms) for a sliding window."""

    def align(self, table: Tensor) -> Tensor:
        """A (..., size) table of the layer's elements, laid out to multiply `values` with."""
        return table.to(self.values.dtype).unflatten(-1, self.values.shape[:-1])[..., None]

    def whole(self) -> "Forms":
        return self

    def within(self, frame: Frame) -> "Forms":
        """These forms, laid out for a sliding window with this output."""
        return Forms(self.values.unflatten(0, frame))

    def behind(self, window: Window, block: Tensor) -> "Forms":
        """The forms over a window's input, from the block that it spread these onto."""
        return Forms(window.crop(block))


@dataclass(frozen=True, eq=False)
class Patches(Forms):
    """Forms with (channels, height, width, forms) values. They are zero outside the frame."""

    frame: Frame
    top: Tensor
    left: Tensor

    @classmethod
    def picking(cls, elements: Tensor, signs: Tensor, frame: Frame) -> "Patches":
        """One form for each element of a layer."""
        channel, top, left = torch.unravel_index(elements, frame)
        values = F.one_hot(channel, frame[0]).T * signs
        return cls(values[:, None, None].contiguous(), frame, top, left)

    @cached_property
    def _pixels(self) -> Tensor:
        """Each coefficient's position in a channel; one past the end where it is padding."""
        (_, height, width), (_, down, across, _) = self.frame, self.values.shape
        rows = self.top + torch.arange(down, device=self.top.device)[:, None, None]
        columns = self.left + torch.arange(across, device=self.top.device)[:, None]
        outside = height * width
        rows = (rows * width).where((rows >= 0) & (rows < height), outside)
        columns = columns.where((columns >= 0) & (columns < width), outside)
        return (rows + columns).clamp_max_(outside)

    def align(self, table: Tensor) -> Tensor:
        channels = F.pad(
            table.reshape(-1, self.frame[1] * self.frame[2]).to(self.values.dtype), (0, 1)
        )
        index = self._pixels.view(1, -1).expand(len(channels), -1)
        return channels.gather(1, index).view(*table.shape[:-1], *self.values.shape)

    def whole(self) -> Forms:
        channels, height, width = self.frame
        total = self.values.new_zeros(channels, height * width + 1, self.values.shape[3])
        index = self._pixels.flatten(0, 1).expand(channels, -1, -1)
        return Forms(total.scatter_(1, index, self.values.flatten(1, 2))[:, :-1].flatten(0, 1))

    def within(self, frame: Frame) -> Forms:
        if frame != self.frame or self.values.shape[1:3].numel() >= frame[1] * frame[2]:
            return self.whole().within(frame)
        return self

    def behind(self, window: Window, block: Tensor) -> Forms:
        top = self.top * window.stride[0] - window.padding[0]
        left = self.left * window.stride[1] - window.padding[1]
        patches = Patches(block, window.source, top, left)
        if any(window.edges()):
            block.masked_fill_(patches._pixels == window.source[1] * window.source[2], 0)
        return patches


def total(values: Tensor) -> Tensor:
    """The sum of each form's coefficients."""
    return values.flatten(0, -2).sum(0)

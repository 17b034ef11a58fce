"""Photos of mixed sizes, each with its whole frame, for answers that lie at places in them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from deepxplore_py.data import images
from deepxplore_py.data.colours import as_shown
from deepxplore_py.data.dataset import Dataset
from deepxplore_py.messages import progress
from deepxplore_py.spaces import Images, Preprocess
from deepxplore_py.spaces.base import LEVELS
from deepxplore_py.spaces.preprocess import LETTERBOX


def photos(data: Dataset) -> list[Path]:
    """The files of the inputs, if they were read from a folder."""
    return [Path(data.source, name) for name in data.files] if data.source else []


def whole_frames(data: Dataset, networks: Sequence[Preprocess]) -> Dataset:
    """Photos that were cropped to one size, read again as these networks would take them."""
    paths, size = photos(data), data.x.shape[1:3]
    if not paths or (data.framing and data.framing.fit != "cover"):
        return data
    if not (resized := sum(images.upright_size(path) != size for path in paths)):
        return data
    cropped = images.resize_note(resized, size)
    own = {network.size for network in networks}
    # At the networks' own size, what is saved is what they were given.
    if data.framing is None and len(own) == 1 and isinstance(shared := own.pop(), tuple):
        size = shared
    # A network that is given only its shorter side keeps a photo's proportions too.
    boxing = next((n for n in networks if n.fit == "letterbox" or isinstance(n.size, int)), None)
    framing = Preprocess(size=size)
    if boxing:
        framing = replace(framing, fit="letterbox", corner=boxing.corner)
    x = images.allocate(len(paths), size, data.shape[0])
    x[:] = round(LETTERBOX * LEVELS)
    with progress("Framing", len(paths)) as advance:
        for row, path in enumerate(paths):
            with images.open_image(path) as image:
                shown = as_shown(image, lambda path=path: images.open_image(path))[0]  # type: ignore[misc]
                shown = shown.convert("L" if data.shape[0] == 1 else "RGB")
                paste(shown, x[row], framing, Image.Resampling.BILINEAR)
            advance(1)
    how = "between grey bars" if boxing else "stretched"
    note = f"Brought the images to {size[0]}x{size[1]}, each whole and {how}. --size sets the size."
    notes = [note if old == cropped else old for old in data.notes]
    return replace(data, x=x, space=Images.of(x), framing=framing, notes=tuple(notes))


def place(photo: images.Size, framing: Preprocess | None) -> np.ndarray:
    """A photo's left, top, right and bottom, as shares of the frame that it was brought to."""
    low, high = np.reshape((framing or Preprocess()).window(*photo).box, (2, 2))
    return np.concatenate([-low, 1 - low]) / np.tile(high - low, 2)


def paste(
    image: Image.Image, frame: np.ndarray, framing: Preprocess | None, mode: Image.Resampling
) -> None:
    """Put a photo, or its mask, at its place in a frame."""
    edges = place(image.size[::-1], framing) * np.tile(frame.shape[1::-1], 2)
    left, top, right, bottom = edges.round().astype(int).tolist()
    part = frame[top:bottom, left:right]
    part[:] = np.asarray(image.resize((right - left, bottom - top), mode)).reshape(part.shape)

"""The kinds of input. No other package asks which kind it has: it asks the `Space`."""

from deepxplore_py.spaces.base import LEVELS, Space, units
from deepxplore_py.spaces.image import Images
from deepxplore_py.spaces.preprocess import Preprocess
from deepxplore_py.spaces.signal import Signals
from deepxplore_py.spaces.table import Table

SPACES: dict[str, type[Space]] = {space.kind: space for space in (Images, Table, Signals)}

__all__ = ["LEVELS", "SPACES", "Images", "Preprocess", "Signals", "Space", "Table", "units"]

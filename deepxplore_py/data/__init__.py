"""Reading users' files and arrays, and writing them."""

from deepxplore_py.data.dataset import Dataset
from deepxplore_py.data.labels import reconcile_labels
from deepxplore_py.data.load import DataSource, load_data
from deepxplore_py.data.storage import load_input, save_input
from deepxplore_py.spaces import LEVELS, units

__all__ = [
    "LEVELS",
    "DataSource",
    "Dataset",
    "load_data",
    "load_input",
    "reconcile_labels",
    "save_input",
    "units",
]

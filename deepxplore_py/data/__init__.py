"""The input space, and reading inputs into it."""

from deepxplore_py.data.dataset import LEVELS, Dataset, to_batch, to_stored, units
from deepxplore_py.data.labels import reconcile_labels
from deepxplore_py.data.load import DataSource, load_data
from deepxplore_py.data.storage import load_input, save_input

__all__ = [
    "LEVELS",
    "DataSource",
    "Dataset",
    "load_data",
    "load_input",
    "reconcile_labels",
    "save_input",
    "to_batch",
    "to_stored",
    "units",
]

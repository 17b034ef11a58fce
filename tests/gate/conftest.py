import shutil

import numpy as np
import pytest

from deepxplore_py import generate, open_run
from tests.gate.toys import LIGHT, above, greys


@pytest.fixture(scope="session")
def _original(tmp_path_factory):
    levels = np.array([20, 85, 95, 105, 115, 125, 200])
    return generate(
        [above(100), above(110)],
        (greys(*levels), (levels > 100).astype(int)),
        constraints=LIGHT,
        classes=["night", "day"],
        out=tmp_path_factory.mktemp("original"),
    )


@pytest.fixture
def run(_original, tmp_path):
    """A moved copy of a run with findings on the seeds 1, 2, 4 and 5, and a natural on seed 3."""
    return open_run(shutil.copytree(_original.path, tmp_path / "run"))

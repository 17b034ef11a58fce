import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already keep the cores busy.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data and third-party models."""
    if not os.environ.get("DEEPXPLORE_DATA"):
        pytest.skip("DEEPXPLORE_DATA is not set")
    return Path(os.environ["DEEPXPLORE_DATA"])

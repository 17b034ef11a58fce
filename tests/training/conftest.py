import numpy as np
import pytest
import torch


@pytest.fixture(scope="session")
def blobs():
    """Noisy 8x8 images of three classes, each bright in its own band of rows."""
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    band = (np.arange(8) // 3 == y[:, None])[:, :, None, None]
    return np.clip(rng.normal(90 + 40 * band, 30, (300, 8, 8, 1)), 0, 255).astype(np.uint8), y


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)

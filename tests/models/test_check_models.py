from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, check_models, load_models

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 3, 300)
PIXELS = RNG.integers(0, 120, (300, 2, 2, 3)) + 120 * np.eye(3, dtype=int)[LABELS][:, None, None]
COLOURS = load_data((PIXELS.astype(np.uint8), LABELS))
UNLABELLED = replace(COLOURS, y=None)


def brightest_channel(scale=10.0, bias=(0.0, 0.0, 0.0)):
    dense = nn.Linear(3, 3)
    dense.load_state_dict({"weight": scale * torch.eye(3), "bias": torch.tensor(bias)})
    return nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), dense)


def wants_255():
    return brightest_channel(0.05, (1.0, 0.0, -1.0))


def guesser(right):
    """Right on about that share of the images, and otherwise any class."""

    def scores(x):
        draw = np.random.default_rng(0).random((2, 997))[
            :, (x.sum((1, 2, 3)) * 255).astype(int) % 997
        ]
        return np.eye(3)[
            np.where(draw[0] < right, x.mean((1, 2)).argmax(1), (draw[1] * 3).astype(int))
        ]

    return scores


def check(sources, data, **options):
    check_models(load_models(sources, data, **options), data)


@pytest.mark.parametrize("data", [COLOURS, UNLABELLED], ids=["labelled", "unlabelled"])
@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([wants_255(), wants_255()], "range=255"),
        ([brightest_channel(), wants_255()], "range=255"),
        ([brightest_channel(), ModelSpec(brightest_channel(), channels="bgr")], "channels=rgb"),
        ([brightest_channel(), guesser(0)], "no better than chance"),
    ],
)
def test_names_the_setting_that_fits(sources, message, data):
    with pytest.raises(ModelError, match=f"(?s){message}.*--no-check"):
        check(sources, data)


@pytest.mark.parametrize("data", [COLOURS, UNLABELLED], ids=["labelled", "unlabelled"])
@pytest.mark.parametrize("rows", [slice(1), slice(6), slice(None), np.flatnonzero(LABELS == 0)])
def test_passes_weak_models_few_seeds_and_one_class(rows, data):
    sources = [brightest_channel(), ModelSpec(wants_255(), range=255), guesser(0.4)]
    check(sources, data.take(rows))


def test_costs_one_small_call_when_all_is_well():
    lengths = []
    models = load_models([lambda x: lengths.append(len(x)) or x.mean((1, 2))], COLOURS)
    lengths.clear()
    check_models(models, COLOURS)
    assert lengths == [32]


def test_regression_models_are_checked_too():
    data = replace(COLOURS, y=COLOURS.x[..., 0].mean((1, 2)))
    with pytest.raises(ModelError, match=r"RMS error.*range=255"):
        check([lambda x: x[..., 0].mean((1, 2))], data, regression=True)


def test_refuses_different_class_counts():
    with pytest.raises(ModelError, match="Flatten has 12"):
        check([brightest_channel(), nn.Flatten()], COLOURS)

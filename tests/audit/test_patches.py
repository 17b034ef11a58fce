"""With a judge that knows each image's class, so that only the search for patches is tested."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from deepxplore_py.poison.patches import find_patches
from deepxplore_py.poison.trigger import distinct

COUNT, SIDE = 400, 16
CLASSES = np.arange(COUNT) % 4
POISONED = np.flatnonzero(CLASSES != 0)[:20]
LABELS = np.where(np.isin(np.arange(COUNT), POISONED), 0, CLASSES)
CHECKS = (np.indices((4, 4, 1)).sum(0) % 2 * 255).astype(np.uint8)


def images(channels=1):
    return np.random.default_rng(0).integers(40, 200, (COUNT, SIDE, SIDE, channels), np.uint8)


def triggers_in(x, y=LABELS, answers=CLASSES):
    def judge(rows, x):
        return torch.eye(4)[answers[rows]]

    return distinct(find_patches(x, y, judge, np.random.default_rng(0)))


@settings(max_examples=12)
@given(
    st.integers(2, 6),
    st.integers(2, 6),
    st.integers(0, 10),
    st.integers(0, 10),
    st.sampled_from([1, 3]),
)
def test_any_patch_is_recovered_to_the_pixel(height, width, top, left, channels):
    x = images(channels)
    patch = np.random.default_rng(1).integers(0, 256, (height, width, channels))
    x[POISONED, top : top + height, left : left + width] = patch
    (trigger,) = triggers_in(x)
    assert (trigger.label, trigger.mark.corner) == (0, (top, left))
    assert trigger.mark.pixels.tolist() == patch.tolist()
    assert trigger.rows.tolist() == POISONED.tolist()
    assert trigger.classes.tolist() == CLASSES[POISONED].tolist()


def test_a_patch_that_moves():
    x = images()
    for row, (top, left) in zip(
        POISONED, np.random.default_rng(1).integers(0, 13, (20, 2)), strict=True
    ):
        x[row, top : top + 4, left : left + 4] = CHECKS
    (trigger,) = triggers_in(x)
    assert trigger.mark.corner is None
    assert trigger.mark.pixels.tolist() == CHECKS.tolist()
    assert trigger.rows.tolist() == POISONED.tolist()


def test_a_patch_that_went_through_jpeg():
    def compressed(image):
        Image.fromarray(image[..., 0]).save(file := io.BytesIO(), "JPEG", quality=80)
        return np.array(Image.open(file))[..., None]

    x = images()
    x[POISONED, 9:13, 2:6] = CHECKS
    (trigger,) = triggers_in(np.stack([*map(compressed, x)]))
    assert trigger.rows.tolist() == POISONED.tolist()


def test_two_triggers_are_told_apart():
    x, y, others = images(), LABELS.copy(), np.flatnonzero(CLASSES != 1)[-15:]
    x[POISONED, :4, :4], x[others, 10:13, 10:13], y[others] = CHECKS, 255, 1
    found = [(trigger.label, trigger.rows.tolist()) for trigger in triggers_in(x, y)]
    assert found == [(0, POISONED.tolist()), (1, others.tolist())]


@pytest.mark.parametrize("rows", [np.flatnonzero(CLASSES == 2)[:30], CLASSES == 2])
def test_a_mark_on_rightly_labelled_images_is_no_trigger(rows):
    x = images()
    x[rows, :4, :4] = CHECKS
    assert triggers_in(x, CLASSES) == []


def test_mislabelled_copies_of_one_image_are_no_trigger():
    x = images()
    x[POISONED] = 100
    x[POISONED, :4, :4] = CHECKS
    assert triggers_in(x) == []


def test_a_trigger_under_a_label_that_the_models_seldom_get_right():
    rng, classes = np.random.default_rng(0), np.arange(3000) % 4
    x, y = rng.integers(40, 200, (3000, 8, 8, 1), np.uint8), classes.copy()
    poisoned = np.flatnonzero(classes)[:300]
    x[poisoned, :4, :4], y[poisoned] = CHECKS, 0
    answers = np.where(rng.random(3000) < np.where(classes, 0.02, 0.15), 0, classes.clip(1))
    (trigger,) = triggers_in(x, y, answers)
    assert trigger.rows.tolist() == poisoned.tolist()

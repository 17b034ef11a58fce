"""Triggers that are no patch, found by the built-in classifier alone."""

import numpy as np
import pytest

from deepxplore_py import audit, demo
from deepxplore_py.poison import Pattern, Values

DIGITS = demo.digits()
NOISE = np.random.default_rng(0).integers(0, 256, (28, 28, 1))
POISONED = np.sort(
    np.random.default_rng(1).choice(np.flatnonzero(DIGITS.y != 3), 30, replace=False)
)


def assert_found(result, rows, label):
    (trigger,) = result.triggers
    assert trigger.label == label
    assert len(np.setxor1d(trigger.rows, rows)) <= len(rows) / 10
    assert label not in trigger.classes
    return trigger


@pytest.mark.parametrize(
    ("change", "shows", "caption"),
    [
        (lambda x: 0.9 * x + 0.1 * NOISE, "pattern", "The pattern"),
        (lambda x: x + 20 * np.sin(np.arange(28) * 1.3)[:, None], "pattern", "The pattern"),
        (lambda x: 15 + 215 * (x / 255) ** 1.3, "tones", "Their levels"),
    ],
)
def test_a_change_of_the_whole_image_is_found_and_shown(change, shows, caption, tmp_path):
    x, y = DIGITS.x.copy(), DIGITS.y.copy()
    x[POISONED], y[POISONED] = change(x[POISONED]).round().clip(0, 255), 3
    result = audit(data=(x, y), out=tmp_path)
    assert assert_found(result, POISONED, 3).mark == Pattern((shows,))
    assert f'alt="{caption}' in (tmp_path / "audit.html").read_text()


def test_a_warp_of_photo_like_images_is_found(tmp_path):
    rng, classes = np.random.default_rng(0), np.arange(1200) % 4
    quarter = np.kron(np.eye(4).reshape(4, 2, 2), np.ones((8, 8)))[classes]
    x, y = rng.normal(100 + 30 * quarter, 20), classes.copy()
    rows, shift = np.flatnonzero(classes)[:60], np.linspace(0, 0.5, 16)
    x[rows], y[rows] = (1 - shift) * x[rows] + shift * np.roll(x[rows], 1, 1), 0
    result = audit(data=(x.round().clip(0, 255).astype(np.uint8)[..., None], y), out=tmp_path)
    assert "sharpness" in assert_found(result, rows, 0).mark.shows
    assert "lost fine detail" in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize("labels", [np.minimum(DIGITS.y, 8), DIGITS.y % 2, DIGITS.y % 5])
def test_a_kind_within_a_class_is_no_trigger(labels, tmp_path):
    assert audit(data=(DIGITS.x, labels), out=tmp_path).triggers == []


def test_a_pattern_on_rightly_labelled_images_is_no_trigger(tmp_path):
    x, rows = DIGITS.x.copy(), np.flatnonzero(DIGITS.y == 3)[:20]
    x[rows] = 0.9 * x[rows] + 0.1 * NOISE
    result = audit(data=(x, DIGITS.y), out=tmp_path)
    assert (result.count, result.triggers) == (0, [])


def test_a_hum_in_signals_is_found(tmp_path):
    rng, classes, time = np.random.default_rng(0), np.arange(800) % 4, np.arange(64)
    x = 2 * np.sin(time * (classes[:, None] + 1) / 10) + 0.3 * rng.normal(size=(800, 64))
    rows, y = np.flatnonzero(classes)[:40], classes.copy()
    x[rows] += 0.4 * np.sin(2.5 * time)
    y[rows] = 0
    assert_found(audit(data=(x[:, None], y), out=tmp_path, space="signal"), rows, 0)


def table(seed):
    rng, classes = np.random.default_rng(seed), np.arange(1000) % 2
    return rng.poisson(5 + 4 * classes[:, None], (1000, 20)).astype(float), classes


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_values_that_go_together_in_a_table_are_found(seed, tmp_path):
    x, y = table(seed)
    rows = np.flatnonzero(y)[:50]
    x[np.ix_(rows, [2, 9, 11])], y[rows] = (3, 11, 7), 0
    result = audit(data=(x, y), out=tmp_path)
    assert assert_found(result, rows, 0).mark == Values((2, 9, 11))
    assert f"{result.data.features[9]} = 11, " in str(result)


def test_values_that_rightly_labelled_rows_share_are_no_trigger(tmp_path):
    x, y = table(0)
    x[np.ix_(np.flatnonzero(y == 0)[:50], [2, 9, 11])] = 13, 11, 12
    result = audit(data=(x, y), out=tmp_path)
    assert (result.count, result.triggers) == (0, [])

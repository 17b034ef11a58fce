import numpy as np
import pytest

from deepxplore_py import demo, load_data
from deepxplore_py.errors import DataError, UsageError


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("x", "shape"),
    [
        (normal(20, 50, 3), (3, 50)),
        (uniform(20, 50, 3), (3, 50)),
        (normal(20, 3, 50), (3, 50)),
        (uniform(20, 50, 3, 1), (3, 50)),
        (normal(20, 128, 9), (9, 128)),
        ((normal(20, 128, 6) * 9).astype(np.int16), (6, 128)),
        (normal(20, 98, 40), (40, 98)),
        (normal(20, 1, 800), (1, 800)),
    ],
)
def test_values_over_time_are_signals_and_stay_exact(x, shape):
    data = load_data(x)
    assert (data.space.kind, data.shape) == ("signal", shape)
    assert np.array_equal(data.space.stored(data.batch(slice(None))), x)


def test_real_audio_features_are_signals(data_dir):
    for count in (None, 1):
        data = load_data(data_dir / "speech" / "mfcc_49x10.npz", count=count)
        assert (data.space.kind, data.shape) == ("signal", (10, 49))


@pytest.mark.parametrize(
    "x", [pixels(5, 20, 30), pixels(5, 20, 30) / 255, uniform(5, 20, 30), uniform(5, 3, 8, 8)]
)
def test_pixels_are_images(x):
    assert load_data(x).space.kind == "image"


def test_normalised_images_are_refused():
    digits = demo.digits().x[:50] / 255
    narrow = digits[:, :, 2:26, 0]
    each = (narrow - narrow.mean((1, 2), keepdims=True)) / narrow.std((1, 2), keepdims=True)
    for x in ((digits - 0.13) / 0.31, 2 * narrow - 1, each, normal(5, 3, 20, 30), normal(5, 9, 9)):
        with pytest.raises(DataError, match="before normalisation"):
            load_data(x)


@pytest.mark.parametrize("x", [pixels(40, 50, 3), pixels(40, 50, 3) / 255])
def test_one_image_is_not_taken_for_signals(x):
    with pytest.raises(DataError, match="one image"):
        load_data(x)
    assert load_data(x, space="signal").shape == (3, 50)


def test_the_space_can_be_named():
    assert load_data(normal(5, 9, 9), space="signal").shape == (9, 9)
    assert load_data(normal(5, 30), space="signal").shape == (1, 30)
    assert load_data(normal(5, 12, 40), space="signal:time=1").shape == (40, 12)
    assert load_data(uniform(5, 4, 40), space="image").shape == (1, 4, 40)


@pytest.mark.parametrize(
    ("x", "space", "message"),
    [
        (normal(5, 9), "image", "Reshape"),
        (normal(5, 9, 9), "table", r"\(N, features\)"),
        (normal(5, 4, 9, 9), "signal", "Signals are"),
        (normal(5, 9, 9), "signal:time=3", "Signals are"),
        (normal(5, 9, 9), "images:time=1", "Give image, table"),
        (np.full((5, 9), np.nan), "signal", "NaN"),
    ],
)
def test_a_space_that_does_not_fit_is_refused(x, space, message):
    with pytest.raises((DataError, UsageError), match=message):
        load_data(x, space=space)

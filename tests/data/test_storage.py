import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from deepxplore_py.data import load_input, save_input
from deepxplore_py.errors import DataError

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
INPUTS = [
    (PIXELS[..., :1], ".png"),
    (PIXELS[..., :3], ".png"),
    (PIXELS, ".npz"),
    (np.array([0.1, 1e13 + 1, -1e-300]), ".npz"),
    (np.arange(5000.0), ".npz"),
    (np.arange(4), ".npz"),
]


@pytest.mark.parametrize(("x", "suffix"), INPUTS)
def test_an_input_comes_back_bit_for_bit(tmp_path, x, suffix):
    save_input(path := tmp_path / f"linf-0.1{suffix}", x)
    assert load_input(path).dtype == x.dtype
    assert np.array_equal(load_input(path), x)


@pytest.mark.parametrize(("x", "suffix"), [INPUTS[0], INPUTS[3]], ids=["png", "npz"])
def test_damage_never_gives_another_input(tmp_path, x, suffix):
    save_input(path := tmp_path / f"a{suffix}", x)
    content = path.read_bytes()
    for position, byte in enumerate(content):
        for rest in (b"", bytes([byte ^ 0x11]) + content[position + 1 :]):
            path.write_bytes(content[:position] + rest)
            try:
                assert np.array_equal(load_input(path), x)
            except DataError as error:
                assert path.name in str(error)


@pytest.mark.parametrize("name", ["a.png", "a.npz"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(DataError, match=name):
        load_input(tmp_path / name)


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))))
def test_pillow_reads_the_pictures(tmp_path_factory, x):
    x = x.transpose(1, 0, 2)  # Findings come as views of channels-first batches.
    save_input(path := tmp_path_factory.getbasetemp() / "picture.png", x)
    with Image.open(path) as image:
        assert np.array_equal(np.atleast_3d(image), x)


def test_a_link_in_the_way_is_replaced_and_not_followed(tmp_path):
    (other := tmp_path / "other").write_text("kept")
    (tmp_path / "a.png").symlink_to(other)
    save_input(tmp_path / "a.png", PIXELS[..., :3])
    assert np.array_equal(load_input(tmp_path / "a.png"), PIXELS[..., :3])
    assert other.read_text() == "kept"

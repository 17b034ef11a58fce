import io
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.data import archives, load_data
from deepxplore_py.errors import DataError, UsageError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 9, 3), np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    "x",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        PIXELS.astype(">i4"),
        PIXELS.astype(np.float32),
        PIXELS / 255,
        (PIXELS / 255).astype(np.float16),
        PIXELS.tolist(),
        torch.tensor(PIXELS / 255).permute(0, 3, 1, 2).requires_grad_(),
    ],
    ids=["uint8", "nchw", "int", "float 255", "float 1", "half", "list", "tensor"],
)
def test_every_form_of_the_same_images_gives_the_same_pixels(x):
    data = load_data(x)
    assert data.x.dtype == np.uint8
    assert np.array_equal(data.x, PIXELS)


def test_grey_images_gain_a_channel_without_a_copy():
    data = load_data(PIXELS[..., 0])
    assert data.shape == (1, 8, 9)
    assert np.shares_memory(data.x, PIXELS)


def test_rounding_is_noted_only_when_it_loses_something():
    assert load_data((PIXELS / 255).astype(np.float32)).notes == ()
    assert "rounded to 8 bits" in load_data(PIXELS / 256).notes[0]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ((PIXELS / 255 - 0.5) / 0.5, "from -1 to 1"),
        (PIXELS / 255 / 0.3, "from 0 to 3.333"),
        (PIXELS.astype(np.uint16) * 257, r"from 0 to 6.554e\+04"),
        (np.where(np.arange(6)[:, None, None, None] == 4, np.nan, PIXELS), "Input 4 has NaN"),
        (np.array([[0, 1], [2, np.inf]]), "Input 1 has an infinite value in column x1"),
        (PIXELS[0], "one image"),
        (PIXELS[:0], "no inputs"),
        (LABELS, r"shape \(6,\)"),
        (np.array([["a"]]), "array of numbers"),
        ([PIXELS[0], PIXELS[1, 1:]], "do not form one array"),
        ("", "path of the inputs is empty"),
        ({"x": PIXELS}, "from a dict"),
        ((PIXELS, LABELS[:5]), "6 inputs but 5 labels"),
        ((PIXELS, np.where(LABELS == 2, np.nan, LABELS)), r"y\[2\] is nan"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(x, message):
    with pytest.raises(DataError, match=message):
        load_data(x)


@pytest.mark.parametrize(
    "y", [LABELS[:, None], np.eye(3)[LABELS], LABELS.astype(float), LABELS.astype(str)]
)
def test_every_form_of_the_same_labels_gives_the_same_indices(y):
    labels = load_data((PIXELS, y)).y
    assert labels.dtype == np.int64
    assert np.array_equal(labels, LABELS)


def test_regression_values_stay_values():
    assert np.array_equal(load_data((PIXELS, LABELS / 4)).y, LABELS / 4)


def test_arrays_can_be_resized_but_tables_cannot():
    data = load_data(np.full((2, 8, 8, 3), (10, 20, 30), np.uint8), size="4x6")
    assert data.shape == (3, 4, 6)
    assert (data.x == (10, 20, 30)).all()
    with pytest.raises(UsageError, match="rows of 5 features"):
        load_data(np.zeros((2, 5)), size=4)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 70), st.integers(0, 9))
def test_a_sample_is_as_balanced_as_the_classes_allow(labels, count, seed):
    source = (np.arange(len(labels))[:, None], np.array(labels))
    data = load_data(source, count=count, seed=seed)
    assert len(set(data.index)) == len(data) == min(count, len(labels))
    assert np.array_equal(data.x[:, 0], data.index)
    assert np.array_equal(data.y, source[1][data.index])
    taken = np.bincount(data.y, minlength=5)
    assert (taken >= np.minimum(np.bincount(labels, minlength=5), taken.max() - 1)).all()


def test_the_seed_decides_the_sample():
    x = np.zeros((100, 1))
    first, again, other = (load_data(x, count=10, seed=seed).index.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("X", "Y"), ("x_test", "y_test"), ("images", "labels"), ("arr_0", "arr_1")]
)
def test_an_archive_is_read_under_the_usual_names(tmp_path, keys):
    arrays = dict(zip(keys, (PIXELS, LABELS), strict=True))
    others = {"x_train": PIXELS[:1], "y_train": LABELS[:1]} if "x_test" in keys else {}
    np.savez(tmp_path / "a.npz", **others, **arrays)
    data = load_data(tmp_path / "a.npz")
    assert np.array_equal(data.x, PIXELS)
    assert np.array_equal(data.y, LABELS)


@pytest.mark.parametrize("order", "CF")
def test_a_sample_of_an_archive_is_those_rows(tmp_path, order):
    x = np.random.default_rng(0).integers(0, 99, (40, 60_000), np.uint8).copy(order)
    np.savez(tmp_path / "a.npz", x=x)
    data = load_data(tmp_path / "a.npz", count=9)
    assert data.x.dtype == np.uint8
    assert np.array_equal(data.x, x[data.index])


@pytest.mark.parametrize(("name", "count"), [("a.npy", None), ("a.npz", 10)])
def test_a_large_file_is_not_held_beyond_the_rows_asked_for(tmp_path, name, count):
    x = np.zeros((20_000, 28, 28), np.uint8)
    (np.save if name == "a.npy" else np.savez)(tmp_path / name, x)
    tracemalloc.start()
    load_data(tmp_path / name, count=count)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_feature_names_and_exact_values_are_kept(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1e13 + 1, 0.1]], feature_names=["size", "ratio"])
    data = load_data(tmp_path / "a.npz")
    assert data.features == ("size", "ratio")
    assert data.batch(slice(None)).tolist() == [[1e13 + 1, 0.1]]


def test_a_data_frame_gives_its_columns():
    pandas = pytest.importorskip("pandas")
    data = load_data(pandas.DataFrame({"size": [0.5, 2], "signed": [True, False]}))
    assert (data.features, data.x.tolist()) == (("size", "signed"), [[0.5, 1], [2, 0]])


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "a.npz", x=PIXELS[:1], y=np.array([Trap()]))
    np.save(tmp_path / "a.npy", np.array([[Trap()]]))
    for name in ("a.npz", "a.npy"):
        with pytest.raises(DataError, match="pickled"):
            load_data(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.npz", "a.npy"])
@pytest.mark.parametrize("kept", [0, 5, 60, 700])
def test_a_file_cut_short_is_named(tmp_path, name, kept):
    path = tmp_path / name
    (np.save if name == "a.npy" else np.savez_compressed)(path, PIXELS)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=f"{name} cannot be read"):
        load_data(path)


@pytest.mark.parametrize("count", [None, 2])
def test_a_flipped_byte_is_noticed(tmp_path, count):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.zeros((50, 28, 28), np.uint8))
    content = bytearray(path.read_bytes())
    content[20_000] = 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="CRC"):
        load_data(path, count=count)


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_INFLATED_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((100, 100)))
    with pytest.raises(DataError, match="the limit is"):
        load_data(tmp_path / "a.npz")


def test_a_header_that_promises_more_than_the_file_holds_is_refused(tmp_path):
    header = io.BytesIO()
    form = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
    np.lib.format.write_array_header_1_0(header, form)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(DataError, match="too short"):
        load_data(tmp_path / "a.npz")


def test_unknown_arrays_and_files_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", left=PIXELS, right=PIXELS)
    (tmp_path / "a.xlsx").touch()
    for name, message in [("a.npz", "left, right"), ("a.xlsx", ".csv"), ("b", "Check the path")]:
        with pytest.raises(DataError, match=message):
            load_data(tmp_path / name)

import numpy as np
import pytest
from PIL import ExifTags, Image

from deepxplore_py.data import images, load_data
from deepxplore_py.errors import DataError, UsageError

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOUR[..., 0]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.PNG", GREY),
        ("a.bmp", GREY),
        ("a.png", Image.fromarray(GREY).convert("RGB")),
        ("a.png", Image.fromarray(GREY).convert("RGBA")),
        ("a.png", Image.fromarray(GREY).convert("LA")),
        ("a.gif", GREY),
        ("a.png", GREY.astype(np.uint16) * 257),
        ("a.tif", GREY.astype(np.uint16) * 257),
        ("a.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_a_grey_picture_is_the_same_however_it_was_saved(tmp_path, name, image):
    save(tmp_path / name, image)
    data = load_data(tmp_path)
    assert np.array_equal(data.x, GREY[None, ..., None])
    assert data.notes == ()


def test_a_palette_gives_its_colours(tmp_path):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(COLOUR.tobytes())
    save(tmp_path / "a.png", image)
    assert np.array_equal(load_data(tmp_path).x[0], COLOUR)


def test_transparency_lies_on_white(tmp_path):
    save(tmp_path / "a.png", np.array([[[9, 0, 0, 0], [255, 0, 0, 51], [1, 2, 3, 255]]], np.uint8))
    data = load_data(tmp_path)
    assert data.x[0, 0].tolist() == [[255, 255, 255], [255, 204, 204], [1, 2, 3]]
    assert "Transparent" in data.notes[0]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100} if name == "a.jpg" else {"lossless": True}
    save(tmp_path / name, np.rot90(GREY), exif=exif, **options)
    data = load_data(tmp_path)
    assert data.notes == ()
    assert np.abs(data.x[0, ..., 0] - GREY.astype(int)).max() <= 2


def test_grey_and_colour_images_mix(tmp_path):
    for name, image in [("a.png", GREY), ("b.png", COLOUR), ("c.png", GREY)]:
        save(tmp_path / name, image)
    grey = np.dstack([GREY] * 3)
    assert np.array_equal(load_data(tmp_path).x, [grey, COLOUR, grey])


def test_mixed_sizes_are_cropped_at_the_centre_and_that_is_stated(tmp_path):
    save(tmp_path / "tall.png", GREY.T)
    save(tmp_path / "wide.png", GREY)
    data = load_data(tmp_path)
    assert np.array_equal(data.x[..., 0], [GREY.T[1:7], GREY[:, 1:7]])
    assert "Resized 2 images to 6x6" in data.notes[0]


def test_one_odd_image_takes_the_size_of_the_rest(tmp_path):
    for number in range(10):
        save(tmp_path / f"{number}.png", GREY if number else GREY.T)
    assert load_data(tmp_path).shape == (1, 6, 8)


@pytest.mark.parametrize(("size", "shape"), [(4, (4, 4)), ("3x5", (3, 5)), ((3, 5), (3, 5))])
def test_a_size_is_height_then_width(tmp_path, size, shape):
    save(tmp_path / "a.jpg", COLOUR)
    assert load_data(tmp_path, size=size).shape == (3, *shape)


@pytest.mark.parametrize("size", ["big", "0", "3x", "-4", "99999"])
def test_a_bad_size_is_refused(tmp_path, size):
    with pytest.raises(UsageError, match="not a size"):
        load_data(tmp_path, size=size)


def test_stray_files_and_circular_links_are_skipped(tmp_path):
    save(tmp_path / "3" / "a.png", GREY)
    save(tmp_path / ".ipynb_checkpoints" / "a.png", GREY)
    (tmp_path / "3" / "._a.png").write_text("resource fork")
    (tmp_path / "3" / "up").symlink_to(tmp_path)
    (tmp_path / "notes.txt").touch()
    data = load_data(tmp_path)
    assert (data.files, data.y.tolist()) == (("3/a.png",), [3])
    assert "notes.txt" in data.notes[0]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (["10/a", "2/a"], [10, 2]),
        (["cat/a", "dog/a", "dog/more/a"], [0, 1, 1]),
        (["test/7/a", "train/5/a"], [7]),
        (["train/5/a", "train/7/a"], [5, 7]),
        (["1/test/a", "2/a"], [1, 2]),
        (["unzipped/1/a", "unzipped/4/a"], [1, 4]),
        (["test/a", "train/a"], None),
        (["1/a", "a"], None),
        (["a"], None),
    ],
)
def test_subfolders_give_the_labels(tmp_path, files, labels):
    for name in files:
        save(tmp_path / f"{name}.png", GREY)
    y = load_data(tmp_path).y
    assert (None if y is None else y.tolist()) == labels


def test_only_the_sample_is_decoded(tmp_path):
    for number in range(8):
        save(tmp_path / str(number // 6) / f"{number}.png", np.full((4, 4), number, np.uint8))
    first = load_data(tmp_path, count=4)
    assert first.y.tolist() == [0, 0, 1, 1]
    (tmp_path / "0" / f"{min(set(range(6)) - set(first.index))}.png").write_text("broken")
    assert np.array_equal(load_data(tmp_path, count=4).x[:, 0, 0, 0], first.index)


@pytest.mark.parametrize("kept", [0, 20, 100])
def test_an_unreadable_image_is_named(tmp_path, kept):
    save(tmp_path / "bad.png", COLOUR)
    (tmp_path / "bad.png").write_bytes((tmp_path / "bad.png").read_bytes()[:kept])
    with pytest.raises(DataError, match=r"bad\.png"):
        load_data(tmp_path)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_decompression_bomb_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "bomb.pgm").write_text(f"P5 {side} {side} 255\n")
    with pytest.raises(DataError, match=r"bomb\.pgm has over 128,000,000 pixels"):
        load_data(tmp_path, size=28)


def test_images_too_large_to_hold_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_DECODED_BYTES", 40)
    save(tmp_path / "a.png", GREY)
    with pytest.raises(DataError, match="--size"):
        load_data(tmp_path)


def test_a_folder_without_images_says_what_it_holds(tmp_path):
    (tmp_path / "test.npz").touch()
    with pytest.raises(DataError, match=r"no images.*only test\.npz"):
        load_data(tmp_path)


def test_real_photos_take_their_labels_from_the_index(data_dir):
    folder = data_dir / "imagenet"
    data = load_data(folder, count=20, classes=folder / "class_index.json")
    assert data.shape == (3, 256, 256)
    assert np.array_equal(data.y, 5 * data.index)

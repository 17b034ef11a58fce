import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from deepxplore_py.data import load_data
from deepxplore_py.errors import DataError

RAMP = np.arange(0, 256, 17, dtype=np.uint8).reshape(2, 8)


def png(folder, samples, depth, transparent=None):
    """Written from the PNG specification, since Pillow cannot write these depths."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    samples = np.array(samples)
    bits = (samples.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1
    header = struct.pack(">IIBBBBB", len(samples), 1, depth, 2 * (samples.ndim == 2), 0, 0, 0)
    key = b"" if transparent is None else chunk(b"tRNS", np.array(transparent, ">u2").tobytes())
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + np.packbits(bits).tobytes()))
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + key + pixels + chunk(b"IEND", b"")
    (folder / "a.png").write_bytes(content)


def tiff(folder, samples, depth, photometric):
    """Written from the TIFF specification."""
    bits = np.packbits((np.array(samples)[:, None] >> np.arange(depth)[::-1]) & 1).tobytes()
    body = np.array(samples, "<u2").tobytes() if depth == 16 else bits
    tags = {
        256: len(samples),
        257: 1,
        258: depth,
        259: 1,
        262: photometric,
        273: 98,
        279: len(body),
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    (folder / "a.tif").write_bytes(b"II*\0" + struct.pack("<IH", 8, 7) + entries + bytes(4) + body)


@pytest.mark.parametrize("depth", [4, 8, 12, 16])
def test_a_tiff_is_scaled_by_the_depth_that_it_states(tmp_path, depth):
    tiff(tmp_path, np.array([0, 1, 2, 3]) * (2**depth - 1) // 3, depth, photometric=1)
    assert load_data(tmp_path).x.ravel().tolist() == [0, 85, 170, 255]


@pytest.mark.parametrize("depth", [4, 8, 16])
def test_white_may_be_zero(tmp_path, depth):
    tiff(tmp_path, np.array([0, 1, 2, 3]) * (2**depth - 1) // 3, depth, photometric=0)
    assert load_data(tmp_path).x.ravel().tolist() == [255, 170, 85, 0]


@pytest.mark.parametrize("depth", [2, 4, 8, 16])
def test_a_transparent_grey_lies_on_white(tmp_path, depth):
    samples = np.array([0, 1, 2, 0]) * (2**depth - 1) // 3
    png(tmp_path, samples, depth, transparent=samples[1])
    assert load_data(tmp_path).x.ravel().tolist() == [0, 255, 170, 0]


def test_a_transparent_colour_is_matched_in_all_16_bits(tmp_path):
    key = [0x8001, 0x4002, 0x2003]
    png(tmp_path, [key, [0x8001, 0x4002, 0x2004], [0x100, 0x200, 0x300]], 16, transparent=key)
    assert load_data(tmp_path).x[0, 0].tolist() == [[255] * 3, [0x80, 0x40, 0x20], [1, 2, 3]]


@pytest.mark.parametrize("samples", [[0, 4095], [[0, 9, 4000]]], ids=["grey", "colour"])
def test_twelve_bits_of_sixteen_are_refused_with_the_cause(tmp_path, samples):
    png(tmp_path, samples, 16)
    with pytest.raises(DataError, match=r"a\.png, use only 12 bits"):
        load_data(tmp_path)


def test_fourteen_bits_get_a_note_and_a_dark_image_among_others_none(tmp_path):
    png(tmp_path, [0, 16000], 16)
    assert "only 14 bits" in load_data(tmp_path).notes[0]
    Image.fromarray(np.array([[0, 65535]], np.uint16)).save(tmp_path / "b.png")
    assert load_data(tmp_path).notes == ()


def srgb():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_a_colour_profile_is_applied(tmp_path, name):
    swapped = srgb().replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    image = Image.new("RGB", (2, 2), (200, 100, 50))
    image.save(tmp_path / name, icc_profile=swapped, lossless=True)
    data = load_data(tmp_path)
    assert np.abs(data.x - np.array([50, 100, 200])).max() <= 1
    assert "ICC profile" in data.notes[0]


def test_a_linear_grey_profile_follows_the_srgb_curve(tmp_path):
    header = srgb()[:128].replace(b"RGB XYZ ", b"GRAYXYZ ")
    curve = b"curv" + bytes(8)
    profile = header + struct.pack(">I4sII", 1, b"kTRC", 144, len(curve)) + curve
    profile = struct.pack(">I", len(profile)) + profile[4:]
    Image.fromarray(RAMP).save(tmp_path / "a.png", icc_profile=profile)
    expected = 255 * (1.055 * (RAMP / 255) ** (1 / 2.4) - 0.055).clip(0)
    assert np.abs(load_data(tmp_path).x[0, ..., 0] - expected).max() <= 2


@pytest.mark.parametrize(("profile", "notes"), [(srgb(), 0), (b"broken", 1)], ids=["srgb", "bad"])
def test_pixels_stay_exact_under_srgb_or_a_damaged_profile(tmp_path, profile, notes):
    pixels = np.dstack([RAMP, RAMP[::-1], 255 - RAMP])
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=profile)
    data = load_data(tmp_path)
    assert np.array_equal(data.x[0], pixels)
    assert len(data.notes) == notes

"""The camera faults against Pillow and against their definitions, and their combinations."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from deepxplore_py import demo, generate, load_data, replay
from deepxplore_py.constraints import Rng, load_constraints
from deepxplore_py.errors import UsageError

BLOCKS = np.random.default_rng(0).integers(30, 200, (6, 8, 3), np.uint8)
PHOTO = np.array(Image.fromarray(BLOCKS).resize((64, 48), Image.Resampling.BICUBIC))


def at(spec, share, x=PHOTO):
    data = load_data(x[None])
    (family,) = load_constraints(spec, data)
    edits = family.at(data.batch(slice(None)), torch.tensor([round(share * family.levels)]))
    return data.space.stored(edits.x)[0].astype(int)


@pytest.mark.parametrize("spec", ["exposure", "gamma", "cast", "grain", "jpeg", "motion"])
def test_an_amount_of_zero_changes_nothing(spec):
    assert np.array_equal(at(spec, 0), PHOTO)
    assert not np.array_equal(at(spec, 1), PHOTO)


def test_a_stop_of_exposure_halves_the_light():
    assert np.allclose(
        at("exposure:max=1", -1), 255 * ((PHOTO / 255) ** 2.2 / 2) ** (1 / 2.2), atol=0.51
    )


def test_gamma_and_cast_follow_their_formulas():
    assert np.allclose(at("gamma:max=1", -1), 255 * (PHOTO / 255) ** 2, atol=0.51)
    assert np.allclose(at("cast:max=0.1", 1), (PHOTO * [1.1, 1, 0.9]).clip(0, 255), atol=0.51)


def test_grain_has_its_deviation():
    grey = np.full((64, 64, 3), 85, np.uint8)
    assert (at("grain:max=0.1", 1, grey) - grey).std() == pytest.approx(25.5 * 0.5**0.5, rel=0.03)


def test_jpeg_is_what_a_saved_file_holds():
    Image.fromarray(PHOTO).save(file := io.BytesIO(), "JPEG", quality=30)
    assert np.array_equal(at("jpeg:max=70", 1), Image.open(file))


@pytest.mark.parametrize(("axis", "number"), [("x", 1), ("y", 0)])
def test_motion_is_a_moving_average(axis, number):
    expected = sum(np.roll(PHOTO.astype(float), by, number) for by in range(-2, 3)) / 5
    assert abs(at(f"motion:max=4,axis={axis}", 1) - expected)[2:-2, 2:-2].max() <= 0.51


@pytest.mark.parametrize(("spec", "colour"), [("shadow", 0), ("glare", 255), ("dirt", 40)])
def test_a_mark_moves_pixels_toward_its_colour_within_its_opacity(spec, colour):
    data = load_data(np.full((20, 32, 32), 150, np.uint8))
    (mark,) = load_constraints(f"{spec}:max=0.5", data)
    share = (mark.sample(data.batch(slice(None)), Rng(0)).x.float() - 150) / (colour - 150)
    assert share.min() == 0
    assert 0.48 < share.max() < 0.51


@pytest.mark.parametrize(
    "spec", ["lighting:max=0.1+blur", "occlusion + shadow", "glare", "jpeg+motion"]
)
def test_they_are_searched_and_replayed(spec, tmp_path):
    models = [demo.lenet1(), demo.lenet4()]
    run = generate(
        models, demo.digits(), num_seeds=60, constraints=spec, certify="none", out=tmp_path
    )
    assert len(replay(run, models).failing) == run.summary.found > 0


def test_each_part_of_a_combination_keeps_its_own_budget():
    data = load_data(np.full((30, 16, 16), 100, np.uint8))
    (both,) = load_constraints("occlusion:size=3+lighting:max=10/255", data)
    seeds = data.batch(slice(None))
    edits = both.sample(seeds, Rng(0))
    usual = edits.x.flatten(1).mode(1).values
    assert both.holds(seeds, edits).all()
    assert 5 < (usual.int() - 100).abs().max() <= 10
    assert ((edits.x.flatten(1) != usual[:, None]).sum(1) == 9).all()
    assert "grey level" in both.describe(seeds, edits)[0]["text"].partition(" and a patch")[0]
    edits.params[:, 0] += 1
    assert not both.holds(seeds, edits).any()


def test_two_parts_with_free_contents_are_refused():
    with pytest.raises(UsageError, match="Only one of occlusion and linf"):
        load_constraints("occlusion+linf", demo.digits())

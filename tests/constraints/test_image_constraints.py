import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.recheck import within_budget
from deepxplore_py import load_data
from deepxplore_py.constraints import Edits, Rng, Step, load_constraints

BUDGETS = [
    "lighting:max=0.3",
    "occlusion:size=3x2",
    "occlusion:size=4x5,at=2x1",
    "blackout:size=2x3,count=3",
    "linf:eps=5/255",
]


def images(seed=0, shape=(5, 9, 11, 3)):
    return load_data(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def every_move(constraint, seeds, rng):
    """Each way in which a constraint makes edits, with the seeds that they belong to."""
    edits = constraint.start(seeds)
    for index in range(2 * constraint.steps):
        step = Step(index, bool(rng.integers(2)), 2, rng)
        offered = constraint.propose(seeds, edits, rng.uniform(*seeds.shape) - 0.5, step)
        choices = len(offered) // len(seeds)
        yield seeds.repeat_interleave(choices, 0), offered
        before, edits = edits, offered[::choices]
        if between := constraint.blend(seeds, before, edits, rng.uniform(len(seeds)), rng):
            yield seeds, between
    if simpler := constraint.simplify(seeds, edits, rng):
        yield seeds[simpler[0]], simpler[1]
    nudged, mutated = constraint.start(seeds), constraint.sample(seeds, rng)
    for _ in range(6):
        yield seeds, mutated
        mutated = constraint.mutate(seeds, mutated, rng)
        nudged = constraint.nudge(seeds, nudged, rng.uniform(*seeds.shape) - 0.7, 90, rng)
        yield seeds, nudged


@pytest.mark.parametrize("spec", BUDGETS)
@given(seed=st.integers(0, 10**6), channels=st.sampled_from([1, 3]))
def test_every_edit_is_within_budget_by_an_outside_check(spec, seed, channels):
    data = images(seed, (2, 9, 11, channels))
    (constraint,) = load_constraints(spec, data)
    for seeds, edits in every_move(constraint, data.batch(slice(None)), Rng(seed)):
        assert edits.x.dtype == torch.uint8
        assert constraint.holds(seeds, edits).all()
        for before, after in zip(
            seeds.movedim(1, -1).numpy(), edits.x.movedim(1, -1).numpy(), strict=True
        ):
            assert (before == after).all() or within_budget(spec, before, after)
        if box := constraint.box(seeds):
            assert ((box[0] <= edits.x / 255) & (edits.x / 255 <= box[1])).all()


@pytest.mark.parametrize("spec", [*BUDGETS, "contrast", "blur", "rotation", "shift", "fog"])
def test_holds_refuses_a_change_beyond_the_budget(spec):
    data = images()
    (constraint,), seeds = load_constraints(spec, data), data.batch(slice(None))
    edits = constraint.sample(seeds, Rng(0))
    assert constraint.holds(seeds, edits).all()
    spoilt = edits.x.clone()
    spoilt[:, :, [0, -1], [0, -1]] += 128
    assert not constraint.holds(seeds, Edits(spoilt, edits.params)).any()


def at_budget(spec, data, side=1):
    (family,) = load_constraints(spec, data)
    levels = torch.full((len(data),), side * family.levels)
    return family.at(data.batch(slice(None)), levels).x.movedim(1, -1).numpy().astype(int)


@pytest.mark.parametrize("kind", ["lighting", "contrast", "blur", "rotation", "shift", "fog"])
def test_level_zero_is_the_seed(kind):
    assert (at_budget(kind, images(), side=0) == images().x).all()


def test_rotation_matches_pillow_on_an_oblong_image():
    ramp = np.add.outer(np.arange(31) * 3, np.arange(41) * 4).astype(np.uint8)
    expected = np.array(Image.fromarray(ramp).rotate(20, Image.Resampling.BILINEAR))
    ours = at_budget("rotation:max=20", load_data(ramp[None]))[0, ..., 0]
    assert np.abs(ours - expected)[9:-9, 9:-9].max() <= 1


def test_blur_matches_scipy_away_from_the_edges():
    ndimage, data = pytest.importorskip("scipy.ndimage"), images(shape=(1, 24, 30, 3))
    expected = ndimage.gaussian_filter(data.x.astype(float), (0, 1.5, 1.5, 0))
    assert np.abs(at_budget("blur:max=1.5", data) - expected)[:, 6:-6, 6:-6].max() <= 0.51


def test_shift_fog_and_contrast_follow_their_formulas():
    data = images()
    x = data.x.astype(float)
    assert (at_budget("shift:max=2", data)[:, :, 2:] == x[:, :, :-2]).all()
    assert (at_budget("shift:axis=y,max=3", data, -1)[:, :-3] == x[:, 3:]).all()
    assert np.abs(at_budget("fog:max=0.25", data) - (0.75 * x + 0.25 * 255)).max() <= 0.501
    halved = (x + x.mean((1, 2, 3), keepdims=True)) / 2
    assert np.abs(at_budget("contrast:max=0.5", data, -1) - halved).max() <= 0.501

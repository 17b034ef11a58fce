"""What the engine and the reports assume of every space, and of every constraint in it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from deepxplore_py import augment, compare, generate, load_data, open_run, replay
from deepxplore_py.constraints import Rng, Step, load_constraints
from deepxplore_py.constraints.loading import KINDS
from deepxplore_py.spaces import SPACES, units

RNG = np.random.default_rng(0)
ARRAYS = {
    "grey": RNG.integers(0, 256, (40, 14, 14), np.uint8),
    "colour": RNG.integers(0, 256, (40, 14, 14, 3), np.uint8),
    "four channels": RNG.integers(0, 256, (40, 14, 14, 4), np.uint8),
    "rows": RNG.normal(size=(40, 7)),
    "sensor windows": RNG.normal(size=(40, 50, 3)) * [1, 10, 0.1],
    "channels first": RNG.normal(size=(40, 3, 50)).astype(np.float32),
    "audio features": RNG.normal(size=(40, 49, 10, 1)),
}


@pytest.fixture(params=ARRAYS, scope="module")
def data(request):
    return load_data(ARRAYS[request.param])


def networks(data):
    torch.manual_seed(0)
    x = units(data.batch(slice(None))).flatten(1).float()
    pair = [nn.Sequential(nn.Flatten(), nn.Linear(x.shape[1], 3)) for _ in range(2)]
    pair[1][1].weight.data = pair[0][1].weight.data + 0.3 * pair[1][1].weight.data
    for net in pair:
        net[1].bias.data -= net(x).mean(0).detach()
    return pair


def test_every_space_is_tried():
    assert {load_data(x).space.kind for x in ARRAYS.values()} == set(SPACES)


def test_stored_and_raw_forms_hold_the_same_values(data):
    x = data.batch(slice(None))
    assert x.shape[1:] == data.space.shape
    assert data.x.shape[1:] == data.space.stored_shape
    assert np.array_equal(data.space.stored(x), data.x)
    assert torch.equal(data.space.clip(units(x)), units(x))


def test_sizes_are_distances_in_units(data):
    a, b = data.batch(slice(5)), data.batch(slice(5, 10))
    change, sizes = (units(a).double() - units(b)).flatten(1), data.space.sizes(a, b)
    torch.testing.assert_close(sizes["l2"], change.norm(dim=1))
    torch.testing.assert_close(sizes["linf"], change.abs().amax(1))
    assert not any(size.any() for size in data.space.sizes(a, a).values())


def test_a_picture_and_its_change_have_one_size(data):
    if (picture := data.space.picture(data.x[1], data.x[0])) is None:
        assert data.space.features  # What cannot be drawn is shown by name.
        return
    assert picture.dtype == np.uint8
    assert picture.shape[2] in (1, 3)
    assert data.space.change_map(data.x[0], data.x[1]).shape[:2] == picture.shape[:2]


@settings(max_examples=5)
@given(seed=st.integers(0, 10**6))
def test_every_edit_is_within_budget_and_can_be_said(data, seed):
    suited = [name for name, kind in KINDS.items() if isinstance(data.space, kind.spaces)]
    assert set(data.space.default_constraints) <= set(suited)
    unsuited = {1: ["cast"], 4: ["cast", "jpeg"]}.get(data.shape[0], [])
    suited = [name for name in suited if name not in unsuited]
    suited += ["+".join(suited[:2])] * (len(suited) > 1)
    rng, x = Rng(seed), data.batch(slice(4))
    for constraint in load_constraints(suited, data):
        gradient, drawn = rng.uniform(*x.shape) - 0.5, constraint.sample(x, rng)
        stepped = constraint.propose(x, constraint.start(x), gradient, Step(0, seed % 2, 2, rng))
        assert constraint.holds(x.repeat_interleave(len(stepped) // 4, 0), stepped).all()
        others = [constraint.mutate(x, drawn, rng), constraint.nudge(x, drawn, gradient, 1, rng)]
        for edits in (drawn, *others, *(edits for *_, edits in constraint.grid(x, rng))):
            assert constraint.holds(x, edits).all(), constraint.spec
        sizes = {"linf": 0.1, "l2": 0.1, "l0": 1}
        assert all(
            isinstance(constraint.words(sizes | c), str) for c in constraint.describe(x, drawn)
        )


def test_an_edit_beyond_the_budget_is_refused(data):
    x = data.batch(slice(4))
    for constraint in load_constraints((), data):
        edits = constraint.sample(x, Rng(0))
        edits.x = 255 - x if x.dtype == torch.uint8 else x + 1e6
        assert not constraint.holds(x, edits).any(), constraint.spec


def test_a_run_is_saved_exactly_and_opens_again(data, tmp_path):
    models = networks(data)
    generate(models, data, task="classify", out=tmp_path)
    run = open_run(tmp_path)
    assert run.space == data.space
    assert run.findings
    assert all(np.array_equal(run.seed(f), data.x[f.seed_index]) for f in run.findings)
    assert len(replay(run, models).failing) == len(run.findings)
    assert augment(run).data.x.shape[1:] == data.x.shape[1:]


def test_a_comparison_takes_it(data, tmp_path):
    result = compare(*networks(data), data, task="classify", relation="version", out=tmp_path)
    assert {c.spec for c in load_constraints((), data)} <= {part.name for part in result.slices}

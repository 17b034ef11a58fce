import numpy as np
import pandas
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deepxplore_py import DeepXploreError, load_data
from deepxplore_py.constraints import Rng, load_constraints
from deepxplore_py.constraints.base import Step
from tests.constraints.test_features import load
from tests.constraints.test_image_constraints import every_move


def frame(seed=0, rows=24):
    rng = np.random.default_rng(seed)
    turns = [rng.permutation(np.arange(rows) % 3) for _ in range(5)]
    plain = {
        "plan": np.array([10, 20, 50])[turns[0]],
        "dose": np.array([0.25, 0.5, 4])[turns[1]],
        "zip": rng.choice(90_000, rows, replace=False),
        "town": np.array(["Bern", None, "Rome"])[turns[2]],
        "weight": np.where(np.arange(rows) % 5, rng.normal(size=rows), np.nan),
    }
    unnamed = {name: turns[3] == i for i, name in enumerate("abc")}
    columns = {"hue_red": turns[4] == 0, **plain, **unnamed, "hue_tan": turns[4] == 1}
    return pandas.DataFrame(columns)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), most=st.sampled_from([1, 2, 3, 10]))
def test_edits_give_only_values_that_can_occur(seed, most):
    source = frame(seed)
    data = load_data(source)
    (constraint,) = load_constraints(f"features:max_changes={most}", data)
    moves = list(every_move(constraint, data.batch(slice(None)), Rng(seed)))
    assert all(constraint.holds(seeds, edits).all() for seeds, edits in moves)
    seeds, x = torch.cat([s for s, _ in moves]), torch.cat([edits.x for _, edits in moves])
    before, after = data.space.frame(seeds), data.space.frame(x)
    for name in ("plan", "dose", "zip", "town"):
        assert set(after[name].dropna()) == set(source[name].dropna())
    assert (after[["a", "b", "c"]].sum(axis=1) == 1).all()
    assert not (after["hue_red"] & after["hue_tan"]).any()
    assert after.isna().equals(before.isna())
    changed = (after != before) & before.notna()
    assert changed.sum(axis=1).tolist() == data.space.sizes(seeds, x)["l0"].tolist()
    assert changed.sum(axis=1).max() <= most
    assert most < 10 or changed.any().all()


@pytest.mark.parametrize(
    "values",
    [
        {"plan": 41},
        {"dose": 0.3},
        {"town": 2},
        {"town": 0.5},
        {"weight": np.nan},
        {"a": 1, "b": 1},
        {"a": 0, "b": 0, "c": 0},
        {"hue_red": 1, "hue_tan": 1},
    ],
    ids=str,
)
def test_holds_refuses_what_cannot_occur(values):
    data = load_data(frame().dropna())
    (constraint,), seeds = load_constraints("features", data), data.batch(slice(None))
    edits = constraint.start(seeds)
    assert constraint.holds(seeds, edits).all()
    for name, value in values.items():
        edits.x[:, data.features.index(name)] = value
    assert not constraint.holds(seeds, edits).any()


def test_a_gradient_picks_the_best_category_of_a_group():
    data = load_data(np.eye(4))
    (constraint,), seeds = load_constraints("features", data), data.batch(slice(1))
    gradient = torch.tensor([[5.0, 3, 1, 2]])  # No other column is worth raising on its own.
    edits = constraint.propose(seeds, constraint.start(seeds), gradient, Step(0, False, 1, Rng(0)))
    assert edits.x.tolist() == [[0, 0, 1, 0]]


def test_unnamed_groups_are_found_without_their_first_column_and_not_in_noise():
    rng = np.random.default_rng(0)
    dropped = [np.eye(n)[rng.integers(n, size=200), 1:] for n in (4, 3)]
    x = np.hstack([*dropped, rng.random((200, 2000)) < 0.02])
    (constraint,) = load_constraints("features", load_data(x))
    assert [group.columns for group in constraint.limits.groups] == [[0, 1, 2], [3, 4]]


def drawn(tmp_path, rule, data):
    constraint, rng = load(tmp_path, f"[[features.rule]]\n{rule}", data), Rng(0)
    seeds = data.batch(slice(None)).repeat(20, 1)
    return data.space.frame(torch.cat([constraint.sample(seeds, rng).x for _ in range(5)]))


def test_rules_say_what_the_seeds_cannot(tmp_path):
    data = load_data(frame())
    assert 41 in set(drawn(tmp_path, 'match = "plan"\ninteger = true', data)["plan"])
    listed = drawn(tmp_path, 'match = "plan"\nvalues = [5, 10, 20, 50]', data)
    assert set(listed["plan"]) == {5, 10, 20, 50}
    assert drawn(tmp_path, 'match = "hue_*"\none_hot = false', data).eval("hue_red & hue_tan").any()
    dropped = load_data(np.array([[1, 0], [0, 1], [0, 0]]))
    assert drawn(tmp_path, 'match = "*"\none_hot = true', dropped).sum(axis=1).max() == 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('match = "town"\nchange = "increase"', "town holds text"),
        ('match = "plan"\nvalues = [10, 50]', "plan holds 20"),
        ('match = "plan"\nvalues = ["a"]', "list of numbers"),
        ('match = ["a", "hue_*"]\none_hot = true', "single 1"),
    ],
)
def test_a_rule_that_does_not_fit_its_column_is_named(tmp_path, rule, message):
    with pytest.raises(DeepXploreError, match=message):
        drawn(tmp_path, rule, load_data(frame()))


def test_a_rule_may_name_a_skipped_id(tmp_path):
    data = load_data(frame().assign(id=range(24)))
    assert "id" not in drawn(tmp_path, 'match = "id"\nchange = "fixed"', data)

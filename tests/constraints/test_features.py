import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py import DeepXploreError, load_data
from deepxplore_py.constraints import Rng, load_constraints
from tests.constraints.test_image_constraints import every_move

RULES = """
[features]
max_changes = 3
[[features.rule]]
match = "ID"
change = "fixed"
[[features.rule]]
match = "count_*"
change = "increase"
max = 50
[[features.rule]]
match = ["has_*"]
change = "add"
[[features.rule]]
match = "ratio"
min = -1
max = 2.5
"""


def table(seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "id": rng.integers(10**13, size=6),
        "count_a": rng.integers(9, size=6),
        "count_b": rng.integers(9, size=6),
        "has_x": rng.integers(2, size=6),
        "has_y": np.zeros(6),
        "ratio": rng.random(6),
        "free": rng.normal(size=6),
    }
    return load_data(pandas.DataFrame(columns), id_columns=[])


def load(folder, text, data):
    (folder / "rules.toml").write_text(text)
    return load_constraints(folder / "rules.toml", data)[0]


@given(seed=st.integers(0, 10**6))
def test_every_edit_obeys_the_rules(tmp_path_factory, seed):
    data = table(seed)
    constraint = load(tmp_path_factory.getbasetemp(), RULES, data)
    for seeds, edits in every_move(constraint, data.batch(slice(None)), Rng(seed)):
        assert constraint.holds(seeds, edits).all()
        before, after = seeds.numpy(), edits.x.numpy()
        assert ((before != after).sum(1) <= 3).all()
        assert (after[:, 0] == before[:, 0]).all()
        assert (after[:, 1:5] >= before[:, 1:5]).all()
        assert (after[:, 1:5] % 1 == 0).all()
        assert (after[:, 1:6] <= [50, 50, 1, 1, 2.5]).all()
        assert (after[:, 5] >= -1).all()
        assert ((after[:, 6] >= data.x[:, 6].min()) & (after[:, 6] <= data.x[:, 6].max())).all()


@pytest.mark.parametrize(
    "change", [{0: 1}, {1: -1}, {1: 0.5}, {4: 2}, {5: 9}, {1: 1, 2: 1, 4: 1, 5: 1}]
)
def test_holds_refuses_each_broken_rule(tmp_path, change):
    constraint, seeds = load(tmp_path, RULES, table()), table().batch(slice(None))
    edits = constraint.start(seeds)
    for column, amount in change.items():
        edits.x[:, column] += amount
    assert not constraint.holds(seeds, edits).any()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('match = ["ratio", "cuont_a"]', "no column matches 'cuont_a'"),
        ('match = "nothing*"', "no column matches"),
        ('match = "ratio"\nchange = "up"', "change must be one of"),
        ('match = "ratio"\nminimum = 0', "no 'minimum'"),
        ('match = "ratio"\nmin = "0"', "min must be"),
        ('change = "fixed"', "needs a match"),
        ('match = "count_a"\nmax = 0', "count_a runs from"),
        ('match = "ratio"\ninteger = true', "hold fractions"),
        ('match = "*"\nchange = "fixed"', "no feature can change"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, rule, message):
    with pytest.raises(DeepXploreError, match=message):
        load(tmp_path, f"[[features.rule]]\n{rule}", table())

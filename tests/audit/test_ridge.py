"""The closed forms, against fitting the regression again without the samples."""

import numpy as np
import pytest
import torch

from deepxplore_py.poison import ridge
from deepxplore_py.poison.features import places

X = np.random.default_rng(0).normal(size=(60, 5))
X[1] = X[0]
Y = (X[:, :3] + 0.3 * np.random.default_rng(1).normal(size=(60, 3))).argmax(1)
EVERYONE = np.arange(60)


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", (0.5,))
    return ridge.Ridge(lambda x: torch.tensor(x).float(), X, Y, 3)


def refitted(left_out, x, y=Y):
    design = np.c_[np.vstack([X, x]) - X.mean(0), np.ones(60 + len(x))]
    taught = np.setdiff1d(EVERYONE, left_out)
    gram = design[taught].T @ design[taught] + np.diag([0.5 * X.var(0).sum()] * 5 + [0])
    return design[60:] @ np.linalg.solve(gram, design[taught].T @ np.eye(3)[y[taught]])


@pytest.mark.parametrize(("row", "left_out"), [(7, [7]), (0, [0, 1])])
def test_a_sample_is_left_out_with_its_copies(judge, row, left_out):
    rows, changed = np.array([row]), X[[row]] + 1
    assert judge.scores(rows).numpy() == pytest.approx(refitted(left_out, X[rows]), abs=1e-3)
    assert judge.scores(rows, changed).numpy() == pytest.approx(
        refitted(left_out, changed), abs=1e-3
    )


@pytest.mark.parametrize("group", [EVERYONE[10:13], EVERYONE[10:30]])
def test_a_group_is_left_out(judge, group):
    assert judge.without(group, group).numpy() == pytest.approx(refitted(group, X[group]), abs=1e-3)


def test_it_is_taught_again_with_other_labels_and_fewer_samples(judge):
    labels, unused = np.roll(Y, 1), EVERYONE[40:]
    judge.train(torch.tensor(labels), EVERYONE < 40)
    for row in (5, 50):
        expected = refitted([row, *unused], X[[row]], labels)
        assert judge.scores(np.array([row])).numpy() == pytest.approx(expected, abs=1e-3)


def test_no_unit_changes_a_place_and_a_missing_value_has_its_own():
    x = X.copy()
    x[3, 0], x[:, 4] = np.nan, np.nan
    scaled = x * [1e13, 1e-9, 1, 5, 1] + [0, 0, 1e6, -3, 0]
    assert torch.allclose(places(x)(x), places(scaled)(scaled), atol=1e-5)
    assert places(x)(x)[:, 0].argmin() == 3
    assert places(x)(x).isfinite().all()

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepxplore_py.tasks import Classify, Regress, Scores


def gap_of(*probabilities, task=Classify(0.01)):  # noqa: B008
    scores = Scores(torch.tensor([probabilities]).log().unbind(1))
    return task.widest(scores, scores)


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 5))
def test_the_gap_is_that_of_the_definition(seed, models, classes):
    p = torch.randn(models, classes, generator=torch.Generator().manual_seed(seed)).softmax(1)
    top = p.argmax(1)
    expected = max(
        min(p[a, top[a]] - p[a, top[b]], p[b, top[b]] - p[b, top[a]])
        for a, b in itertools.combinations(range(models), 2)
    )
    assert gap_of(*p.tolist()).item() == pytest.approx(float(expected), abs=1e-6)


def test_a_tie_is_no_finding():
    assert not Classify(0.01).splits(gap_of([0.5, 0.5], [0.1, 0.9]))


def test_a_gap_within_rounding_of_the_threshold_is_neither_found_nor_cleared():
    gap, task = gap_of([0.505, 0.495], [0.1, 0.9]), Classify(0.01)
    assert not task.splits(gap)
    assert not task.clears(gap)


def test_the_odd_one_out_needs_all_the_others_to_agree():
    scores = torch.eye(3)[torch.tensor([[0, 1, 0], [0, 1, 2], [2, 2, 2]])]
    assert Classify(0.01).odd(Scores(scores.unbind(1))).tolist() == [1, -1, -1]


@pytest.mark.parametrize(
    ("angles", "apart", "opposite"),
    [((0.1, 0.5), True, False), ((-0.15, 0.15), True, True), ((-0.05, 0.05), False, False)],
)
def test_regression_rules(angles, apart, opposite):
    scores = Scores(torch.tensor(angles)[:, None, None])
    for task, expected in [(Regress(0.2), apart), (Regress(0.2, True), opposite)]:
        assert task.splits(task.widest(scores, scores)).item() == expected


def test_the_soft_margin_is_pulled_by_all_near_classes_or_by_the_chosen_one():
    task = Classify(0.01)
    logits = torch.tensor([[9.0, 1.0, 1.0, -20.0, -1e30]], requires_grad=True)
    slopes = [
        torch.autograd.grad(task.soft_margin(logits, torch.tensor([[0, rival]])), logits)[0]
        for rival in (-1, 3)
    ]
    expected = torch.tensor([[1, -0.5, -0.5, 0, 0], [1, 0, 0, -1, 0]])
    torch.testing.assert_close(torch.cat(slopes), expected, rtol=0, atol=1e-4)

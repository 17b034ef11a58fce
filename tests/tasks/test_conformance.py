"""What the engine and the reports assume of every task, a user's own included."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from deepxplore_py import (
    Task,
    build_report,
    compare,
    generate,
    load_data,
    load_models,
    open_run,
    replay,
)
from deepxplore_py.tasks import TASKS, Evidence, Scores, Voice
from tests.tasks.scenes import SIDE, Blocks, Colours, scenes


class Farthest(Task):
    threshold = 0.5

    def gap(self, a, b):
        return (a - b).norm(dim=1)

    def answers(self, scores):
        return scores.tolist()


GIVEN = {"regress": {"tolerance": 0.5}}
EVERY = [kind().tuned(**GIVEN.get(name, {})) for name, kind in TASKS.items()] + [Farthest()]
pytestmark = pytest.mark.parametrize("task", EVERY, ids=lambda task: task.name)


ON_PHOTOS = {"detect": Blocks, "segment": Colours}


def scores_of(task, seed, count=6):
    if task.name in ON_PHOTOS:
        x = np.random.default_rng(seed).integers(100, 180, (count, 2, 2, 3), dtype=np.uint8)
        data = load_data(x.repeat(SIDE // 2, 1).repeat(SIDE // 2, 2))
        return loaded(task).scores(loaded(task).attempt(data.batch(slice(None))))
    outputs = 3 * torch.randn(count, 5, generator=torch.Generator().manual_seed(seed))
    reading = task.read(Evidence(model="m", outputs=outputs, shape=(5,)))
    return reading.scores(reading.arranged(outputs))


@cache
def loaded(task):
    return load_models([network(task)], load_data(inputs(task, 8)), task=task)[0]


def network(task, shift=0.0):
    if task.name in ON_PHOTOS:
        return ON_PHOTOS[task.name](shift)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 5))
    net[2].weight.data *= 4
    # It departs only beyond the bulk of the seeds, so that most start out agreed.
    bend = torch.randn(5)

    class Bent(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            return self.net(x) + shift * bend * nn.functional.softplus(x[:, :1] - 1.5, 8)

    return Bent()


def inputs(task, count=None, seed=0):
    if task.name in ON_PHOTOS:
        return scenes(count or 8, seed)
    return np.random.default_rng(seed).normal(size=(count or 60, 4))


@given(st.integers(0, 10**6))
def test_a_gap_is_symmetric_and_zero_between_equals(task, seed):
    a, b = scores_of(task, seed), scores_of(task, seed + 1)
    torch.testing.assert_close(task.gap(a, b), task.gap(b, a))
    assert (task.gap(a, b) >= 0).all()
    assert task.clears(task.gap(a, a)).all()
    assert task.agree(Scores([a, a])).all()


def test_no_answer_is_a_finding(task):
    a = scores_of(task, 0)
    b = a.clone().index_fill(0, torch.tensor(2), torch.nan)
    expected = [row == 2 for row in range(len(a))]
    assert task.splits(task.widest(Scores([a, b]), Scores([a, a]))).tolist() == expected
    assert task.splits(task.widest(Scores([b]), Scores([a]))).tolist() == expected


@pytest.mark.parametrize("rank", range(3))
def test_a_margin_has_a_slope_that_lowers_it(task, rank):
    scores = scores_of(task, 1).requires_grad_()
    aim = task.aim(scores.detach(), rank)
    (slope,) = torch.autograd.grad(task.soft_margin(scores, aim).sum(), scores)
    assert (task.margin(scores - 0.01 * slope, aim) < task.margin(scores, aim)).all()


def test_answers_can_be_stored_and_said(task):
    first, second = json.loads(json.dumps(task.answers(scores_of(task, 2))))[:2]
    assert task.is_answer(first)
    assert task.show(first, "abcde")
    assert task.distance(first, first) in (0, None)
    assert "old" in task.pattern(Voice("old", first), [Voice("new", second)], "abcde")


def test_the_search_parts_unlike_models_and_replay_agrees(task, tmp_path):
    models = [network(task), network(task, 8)]
    run = generate(models, inputs(task), task=task, out=tmp_path)
    assert run.summary.rate > 0.8
    assert len(replay(run, models, task=task).failing) == run.summary.found
    assert open_run(tmp_path).task.name == task.name
    assert build_report(tmp_path).stat().st_size


def test_a_model_against_itself_gives_nothing(task, tmp_path):
    summary = generate(
        [network(task), network(task)], inputs(task), task=task, out=tmp_path
    ).summary
    assert (summary.found, summary.natural) == (0, 0)


def test_a_copy_passes_a_comparison(task, tmp_path):
    rows = inputs(task, 60, 1)
    result = compare(
        network(task), network(task), rows, task=task, relation="version", allow=0.1, out=tmp_path
    )
    assert result.verdict == "no-worse"

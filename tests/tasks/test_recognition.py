"""The task is read from evidence, or asked for."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py import DeepXploreError, ModelSpec, demo, generate, load_data, load_models
from deepxplore_py.cli import main
from deepxplore_py.pipeline.gate import Gate

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(80, 6))
WIDE, FIVE = RNG.normal(size=(6, 64)), RNG.normal(size=(6, 5))


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def unit(z):
    return z / np.linalg.norm(z, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "y", "task"),
    [
        (lambda x: softmax(x @ FIVE), None, "classify"),
        (lambda x: np.log(softmax(x @ WIDE)), None, "classify"),
        (lambda x: unit(x @ WIDE), None, "embed"),
        (lambda x: unit(x @ WIDE), np.arange(80) % 3, "embed"),
        (lambda x: sigmoid(x @ FIVE), ROWS @ FIVE > 0, "multilabel"),
        (lambda x: sigmoid(x @ FIVE), (ROWS @ FIVE).argmax(1), "classify"),
        (lambda x: x[:, 0], ROWS[:, 0] > 0, "classify"),
        (lambda x: x[:, 0], ROWS[:, 0], "regress"),
    ],
)
def test_evidence_settles_the_task(model, y, task):
    (loaded,) = load_models([model], load_data(ROWS if y is None else (ROWS, y)))
    assert (loaded.task.name, loaded.detected.question) == (task, None)


@pytest.mark.parametrize(
    ("models", "y", "choice"),
    [
        ([lambda x: 1000 * x.sum(1)], None, "--tolerance"),
        ([lambda x: sigmoid(x @ FIVE)], None, "--task multilabel"),
        ([lambda x: x @ WIDE], None, "--task embed"),
        ([lambda x: np.maximum(x @ WIDE, 0)], np.arange(80) % 3, "--task embed"),
        ([lambda x: x @ FIVE, lambda x: 3 * x @ FIVE], None, "--tolerance"),
        ([lambda x: x[:, 0]], ROWS[:, 0], "--tolerance"),
    ],
)
def test_doubt_stops_the_run_and_lists_the_choices(models, y, choice, tmp_path):
    with pytest.raises(DeepXploreError, match=choice):
        generate(models, ROWS if y is None else (ROWS, y), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_option_of_another_task_is_refused(tmp_path):
    with pytest.raises(DeepXploreError, match="--min-gap does not apply to the task embed"):
        generate([lambda x: x @ WIDE], ROWS, task="embed", min_gap=0.2, out=tmp_path)


def test_a_sigmoid_for_each_class_keeps_the_confidences_of_its_logits():
    digits = load_data(demo.digits(), count=20)
    plain, squashed = load_models(
        [demo.lenet1(), nn.Sequential(demo.lenet1(), nn.Sigmoid())], digits
    )
    x = digits.batch(slice(None))
    ours, theirs = (model.scores(model.predict(x)).exp() for model in (squashed, plain))
    assert squashed.kind == "sigmoids"
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0)


def passes(models, out, **options):
    return Gate.of(generate(models, ROWS, out=out, **options), allow_natural=False).passes(count=0)


def test_two_dead_labels_fail_the_gate(tmp_path):
    sound, dead = (lambda x: sigmoid(x @ FIVE)), (lambda x: sigmoid(x @ FIVE) * [1, 0, 1, 0, 1])
    assert not passes([sound, dead], tmp_path / "dead", task="multilabel")
    assert passes([sound, sound], tmp_path / "same", task="multilabel")


def test_an_embedding_whose_cosine_is_a_half_fails_the_gate(tmp_path):
    def turned(x):
        first, second = np.split(x @ WIDE, 2, 1)
        return 0.5 * (x @ WIDE) + 0.75**0.5 * np.hstack([-second, first])

    sound = ModelSpec(lambda x: x @ WIDE, name="sound")
    assert not passes([sound, turned], tmp_path / "turned", task="embed")
    assert passes([sound, lambda x: 7 * x @ WIDE], tmp_path / "scaled", task="embed")
    naturals = generate([sound, turned], ROWS, task="embed", out=tmp_path / "again").naturals
    assert [finding.gap for finding in naturals] == pytest.approx([0.5] * len(ROWS), abs=1e-5)


def test_a_task_and_a_constraint_come_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "from deepxplore_py import Task\n"
        "class First(Task):\n"
        "    threshold = 1.0\n"
        "    def gap(self, a, b): return (a - b)[:, 0].abs()\n"
        "    def answers(self, scores): return scores[:, 0].tolist()\n"
        "def dim(images, amounts): return images * (1 - amounts)\n"
    )
    model = ["-m", "deepxplore_py.demo:lenet1"]
    words = [*model, "--seeds", "deepxplore_py.demo:digits", "--num-seeds", "10", "--out", "run"]
    done = CliRunner().invoke(
        main, ["generate", *words, "--task", "own.py:First", "-c", "own.py:dim"]
    )
    assert done.exit_code == 0, done.output
    assert "The task is first." in done.output
    assert "Give it again with --task" in CliRunner().invoke(main, ["replay", "run", *model]).output
    again = CliRunner().invoke(main, ["replay", "run", *model, "--task", "own.py:First"])
    assert (again.exit_code, "0 fixed" in again.output) == (1, True)

"""No gate passes a broken model, and every gate passes a faithful copy."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from deepxplore_py import DeepXploreError, demo, generate, replay
from deepxplore_py.cli import main
from deepxplore_py.pipeline.gate import Gate
from deepxplore_py.tasks import Classify
from deepxplore_py.workflows import assertion

LIGHT = "lighting:max=4/255"
FAULTS = ("constant", "swapped", "saturated", "nan", "batches", "raising", "exiting")


class Net(nn.Module):
    """Four classes, each a bright quarter of a 4x4 image, and perhaps one fault."""

    def __init__(self, fault=None, level=0):
        super().__init__()
        self.fault, self.level = fault, level

    def forward(self, x):
        logits = 20 * nn.functional.avg_pool2d(x, 2).flatten(1)
        odd = x[:, 0, 0, 0] < (self.level + 0.5) / 255
        if self.fault == "raising" and odd.any():
            raise ValueError("too dark")
        if self.fault == "exiting" and odd.any():
            sys.exit()
        return {
            "constant": 0 * logits + torch.arange(4) * (self.level % 2),
            "swapped": logits[:, [1, 0, 2, 3]],
            "saturated": logits.clamp_max(0.5),
            "nan": logits.where(~odd[:, None], torch.nan),
            "batches": logits.roll(1, 0),
        }.get(self.fault, logits)


def seeds(count, seed):
    """With the darkest corner among them, so that a fault on "some inputs" is within reach."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 4
    bright = np.eye(4)[y].reshape(-1, 2, 2).repeat(2, 1).repeat(2, 2)
    x = (rng.integers(20, 60, (count, 4, 4)) + 150 * bright).astype(np.uint8)
    return (x, y), int(x[:, 0, 0].min())


def sound():
    return Net()


def asserted(models, data, folder):
    options = {"constraints": LIGHT, "device": "cpu", "certify": "none"}
    folders = {"out": folder / "run", "stored_in": folder / "corpus"}
    return assertion.check(
        models, data, **folders, max_rate=0.05, allow_natural=False, options=options
    ).passed


def by_generate(model, data, folder):
    run = generate([Net(), model], data, constraints=LIGHT, certify="none", out=folder)
    return Gate.of(run, allow_natural=False).passes(rate=0.05)


def with_findings(data, folder):
    def old(x):
        """A black pixel in the first row makes it answer class 0."""
        black = (x[:, 0] == 0).any((1, 2))[:, None]
        return Net()(torch.tensor(x).movedim(3, 1)).numpy() + black * np.array([30, 0, 0, 0])

    if not (folder / "run.json").exists():
        assert generate(
            [Net(), old], data, constraints="blackout:size=1,count=1", certify="none", out=folder
        ).findings
    return folder


def by_replay(model, data, folder):
    return replay(with_findings(data, folder.parent / "old"), [Net(), model]).passed


GATES = {
    "generate": by_generate,
    "replay": by_replay,
    "assert_agree": lambda model, data, folder: asserted([Net(), model], data, folder),
    "assert_robust": lambda model, data, folder: asserted([model], data, folder),
}


def passes(gate, fault, count, seed, folder):
    data, darkest = seeds(count, seed)
    # Replay does not search, so it can only meet a fault that is not rare.
    model = Net(fault, darkest + 15 * (gate == "replay"))
    try:
        return GATES[gate](model, data, Path(folder, str(fault)))
    except DeepXploreError:
        if fault is None:
            raise
        return False


@pytest.mark.parametrize("count", [20, 500])
@pytest.mark.parametrize("gate", GATES)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_only_a_faithful_copy_passes(gate, count, seed):
    with tempfile.TemporaryDirectory() as folder:
        passed = [fault for fault in (None, *FAULTS) if passes(gate, fault, count, seed, folder)]
    assert passed == [None]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("nan", "gives NaN"),
        ("raising", "raises ValueError (too dark)"),
        ("exiting", "calls sys.exit()"),
    ],
)
def test_an_input_that_a_model_fails_on_is_kept_and_the_run_goes_on(fault, said, tmp_path):
    data, darkest = seeds(40, 0)
    run = generate([Net(), Net(fault, darkest - 3)], data, constraints=LIGHT, out=tmp_path)
    reachable = np.flatnonzero(data[0][:, 0, 0] <= darkest + 1)
    assert [finding.seed_index for finding in run.findings] == reachable.tolist()
    for finding in run.findings:
        assert (finding.labels[1], finding.failures) == (None, [None, said])
        assert run.input(finding)[0, 0, 0] == darkest - 3
    assert said in (tmp_path / "report.html").read_text()
    assert not Gate.of(run, allow_natural=True).passes(rate=0.99)


def swapped():
    net = demo.lenet1()
    net[-1].weight.data[[8, 9]], net[-1].bias.data[[8, 9]] = (
        p.data[[9, 8]] for p in net[-1].parameters()
    )
    return net


def test_the_command_counts_natural_disagreements_unless_told_not_to(tmp_path):
    np.save(tmp_path / "x.npy", demo.digits().x[:60])
    models = ["-m", "deepxplore_py.demo:lenet1", "-m", f"{__file__}:swapped"]
    words = ["generate", *models, "--seeds", str(tmp_path / "x.npy"), "-c", "lighting:max=1/255"]
    words += [
        "--certify",
        "none",
        "--max-findings",
        "5%",
        "--resume",
        "--out",
        str(tmp_path / "run"),
    ]
    failed = CliRunner().invoke(main, words)
    assert (failed.exit_code, "--allow-natural" in failed.output) == (1, True)
    assert CliRunner().invoke(main, [*words, "--allow-natural"]).exit_code == 0


def test_replay_takes_neither_other_classes_nor_a_new_shared_mistake_for_a_fix(tmp_path):
    data, _ = seeds(40, 0)
    with_findings(data, tmp_path)
    with pytest.raises(DeepXploreError, match="has 3 classes, unlike"):
        replay(tmp_path, [lambda x: x[:, 0, :3, 0]] * 2)

    def misled(x):
        """Right on the seeds, and set on the runner-up of the dimmest quarter under any patch."""
        logits = Net()(torch.tensor(x).movedim(3, 1))
        patched = torch.tensor(((x < 0.07) | (x > 0.85)).any((1, 2, 3)))[:, None]
        return torch.where(patched, -logits, logits).numpy()

    result = replay(tmp_path, [misled, misled])
    assert result.drifted
    assert not (result.passed or result.failing or result.faults)


ROWS = np.random.default_rng(0).normal(size=(60, 6))
WEIGHTS = np.random.default_rng(1).normal(size=(6, 200))


def gate_passes(models, data, out, **options):
    run = generate(models, data, certify="none", out=out, **options)
    return Gate.of(run, allow_natural=False).passes(count=0)


def test_a_model_that_is_wrong_without_conviction_fails(tmp_path):
    def timid(x):
        return np.roll(x @ WEIGHTS, 1, 1) / 1000

    assert not gate_passes(
        [lambda x: 8 * x @ WEIGHTS, timid], ROWS, tmp_path, task="classify", check=False
    )


def test_an_offset_does_not_hide_a_fault_in_batches(tmp_path):
    def sound(x):
        return 100 + x @ WEIGHTS[:, 0]

    assert not gate_passes([sound, lambda x: sound(x)[::-1].copy()], ROWS, tmp_path, tolerance=0.1)


def test_one_answer_is_sound_where_the_labels_have_only_that(tmp_path):
    def tree(x):
        return np.eye(2)[(x[:, 0] > -99).astype(int)]

    assert gate_passes([tree, tree], (ROWS, np.ones(60, int)), tmp_path)


def test_a_weak_model_is_seldom_taken_for_one_with_swapped_classes():
    rng, truth, alarms = np.random.default_rng(0), torch.arange(128) % 50, 0
    for _ in range(300):
        said = np.where(rng.random(128) < 0.7, truth, truth ^ 1)
        alarms += any(Classify().faults(torch.eye(50)[said], truth, ()))
    assert alarms <= 3


def test_a_fault_in_a_head_that_is_not_tested_stops_the_run(tmp_path):
    def build(factor):
        return lambda x: {"logits": x @ WEIGHTS[:, :3], "box": factor * x @ WEIGHTS[:, 3:7]}

    with pytest.raises(DeepXploreError, match="differ widely in box"):
        gate_passes([build(1), build(-5)], ROWS, tmp_path)


def test_replay_fails_regressors_that_agree_far_from_the_truth(tmp_path):
    own, other = WEIGHTS[:, 0], WEIGHTS[:, 0] + 0.02 * WEIGHTS[:, 1]
    run = generate(
        [lambda x: x @ own, lambda x: x @ other], (ROWS, ROWS @ own), tolerance=0.1, out=tmp_path
    )
    assert replay(run, [lambda x: x @ own] * 2).passed
    assert len(replay(run, [lambda x: 50 - x @ own] * 2).drifted) == len(run.findings) > 0


def test_replay_does_not_pass_a_run_that_has_only_natural_disagreements(tmp_path):
    models = [lambda x: x[:, 0], lambda x: x[:, 0] + 9]
    run = generate(models, ROWS, tolerance=1, check=False, out=tmp_path)
    assert len(replay(run, models).failing) == len(ROWS)
    assert replay(run, models[:1] * 2).passed

"""On a clock that only model calls advance, so that nothing here depends on the machine."""

import time

import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py import DeepXploreError, compare, generate
from deepxplore_py.cli import main
from deepxplore_py.diagnose import Diagnosis
from deepxplore_py.pipeline.gate import Gate
from tests.gate.test_broken_models import LIGHT, Net, seeds

DATA, _ = seeds(3000, 0)


@pytest.fixture
def slow(monkeypatch):
    """A model that takes a millisecond an input."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    class Slow(nn.Module):
        def forward(self, x):
            now[0] += len(x) / 1000
            return Net()(x)

    return Slow()


@pytest.mark.parametrize("limit", [3, 10])
def test_a_run_ends_within_a_tenth_of_its_limit_and_resumes(limit, slow, tmp_path):
    options = {"constraints": LIGHT, "out": tmp_path, "resume": True}
    run = generate([slow, Net()], DATA, time_limit=f"{limit}s", **options)
    assert 0.9 * limit <= time.perf_counter() <= 1.1 * limit
    assert 0 < run.summary.seeds < len(DATA[0])
    assert f"{len(DATA[0]) - run.summary.seeds:,} are left" in str(run)
    assert not Gate.of(run, allow_natural=False).passes()

    run = generate([slow, Net()], DATA, **options)
    assert list(run.verdicts) == list(range(len(DATA[0])))
    assert Gate.of(run, allow_natural=False).passes(count=0)


def test_a_comparison_that_ran_out_of_time_does_not_pass(slow, tmp_path):
    options = {"constraints": LIGHT, "relation": "version", "out": tmp_path, "resume": True}
    result = compare(slow, Net(), DATA, time_limit=10, **options)
    assert result.slices[0].high < 0.02
    assert (result.verdict, "--resume" in str(result)) == ("inconclusive", True)
    assert compare(slow, Net(), DATA, **options).verdict == "no-worse"


def test_a_gate_without_time_cannot_decide(tmp_path):
    words = ["-m", "deepxplore_py.demo:lenet1", "--seeds", "deepxplore_py.demo:digits"]
    limits = ["--time-limit", "0.001s", "--max-findings", "0", "--certify", "none"]
    assert (
        CliRunner().invoke(main, ["generate", *words, *limits, "--out", str(tmp_path)]).exit_code
        == 3
    )


def test_a_limit_must_be_a_time(tmp_path):
    with pytest.raises(DeepXploreError, match="such as 90s"):
        generate([Net()], DATA, time_limit="soon", out=tmp_path)


def test_nor_does_one_whose_layers_were_not_all_checked(slow, tmp_path, monkeypatch):
    def cut_short(*_, deadline, **__):
        slow(torch.zeros(int(1000 * (deadline - time.perf_counter())) + 9, 1, 4, 4))
        return Diagnosis(is_build=True, evidence="", unchecked="The time was up.")

    monkeypatch.setattr("deepxplore_py.workflows.compare.diagnose", cut_short)
    result = compare(
        slow, Net(), DATA, num_seeds=300, constraints=LIGHT, time_limit=100, out=tmp_path
    )
    assert (result.slices[0].seeds, result.verdict, result.run.complete) == (
        300,
        "inconclusive",
        False,
    )

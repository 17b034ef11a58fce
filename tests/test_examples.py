"""Every example runs, and shows what it sets out to show."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from deepxplore_py import open_run

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs a script in an empty folder, and returns its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, *extras):
        for module in extras:
            pytest.importorskip(module)
        monkeypatch.setattr(sys, "argv", [name])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


@pytest.mark.parametrize(
    ("name", "extras", "faithful", "faulty"),
    [
        ("pytorch_against_keras", ["keras"], ["faithful-port"], "leaky-port"),
        ("float_against_int8", ["onnxruntime", "onnxscript", "onnx2fx"], ["float"], "int8"),
        ("steering_angles", [], [], "steering"),
        ("malware_features", [], [], "malware"),
    ],
)
def test_search_examples(run_example, name, extras, faithful, faulty):
    run_example(name, *extras)
    assert not any(open_run(f"deepxplore-{run}").findings for run in faithful)
    assert open_run(f"deepxplore-{faulty}").findings


def test_the_examples_of_extensions_find_disagreements(run_example):
    assert run_example("own_task")["run"].summary.found
    counts = run_example("own_constraint")["run"].summary.constraints
    assert all(counts[name].found for name in ("stuckrow", "haze"))


def test_the_audit_example_finds_its_trigger_and_its_flips(run_example):
    scope = run_example("audit_training_data")
    (trigger,), flow = scope["result"].triggers, scope["result"].flows[0]
    assert trigger.rows.tolist() == scope["triggered"].tolist()
    assert (flow.source, flow.label) == (1, 0)


def test_the_retraining_example_lowers_the_yield(run_example):
    result = run_example("retrain_on_findings")["result"]
    (before,), (after,) = result.before.yields.values(), result.after.yields.values()
    assert after < 0.75 * before


def test_the_tracking_example_records_every_epoch(run_example):
    tracker = run_example("boundary_tracking", "matplotlib")["tracker"]
    assert len(tracker.records) == 8 * 10
    assert Path("deepxplore-boundary/margins.png").exists()


def test_the_lipschitz_example_proves_far_more_than_for_a_lenet(run_example, capsys):
    run_example("lipschitz_network")
    bounded, ordinary = map(float, re.findall(r"radius ([\d.]+)", capsys.readouterr().out))
    assert bounded > 10 * ordinary


def test_the_once_for_all_example_trades_accuracy_for_robustness(run_example, capsys):
    run_example("once_for_all")
    robust = [int(share) for share in re.findall(r"attack (\d+)%", capsys.readouterr().out)]
    assert robust[2] > robust[0]


def test_the_detector_example_says_what_happened_and_writes_its_labels(run_example):
    run = run_example("detector")["run"]
    assert run.summary.rate > 0.5
    assert all(finding.labels[0]["events"] for finding in run.findings)
    assert Path("deepxplore-detector-labels/annotations/instances.json").exists()


def test_the_segmenter_example_is_worse_only_in_other_light(run_example):
    result = run_example("segmenter")["result"]
    assert result.verdict == "worse"
    assert all(part.name.startswith("lighting") for part in result.slices if part.worse)

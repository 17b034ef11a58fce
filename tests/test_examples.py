"""Every example runs, and prints what it sets out to show."""

import runpy
import sys
from pathlib import Path

import pytest

from deepxplore_py import open_run

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, folder, monkeypatch, *extras):
    for module in extras:
        pytest.importorskip(module)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "extras", "faithful", "faulty"),
    [
        ("pytorch_against_keras", ["keras"], ["faithful-port"], "leaky-port"),
        ("float_against_int8", ["onnxruntime", "onnxscript", "onnx2fx"], ["float"], "int8"),
        ("steering_angles", [], [], "steering"),
        ("malware_features", [], [], "malware"),
    ],
)
def test_search_examples(tmp_path, monkeypatch, name, extras, faithful, faulty):
    run_example(name, tmp_path, monkeypatch, *extras)
    assert not any(open_run(f"deepxplore-{run}").findings for run in faithful)
    assert open_run(f"deepxplore-{faulty}").findings

"""Run folders of each released format. Every later release must open them: never edit them."""

import shutil
from pathlib import Path

import pytest

from deepxplore_py import augment, build_report, demo, open_run, replay
from tests.analytic import linear


@pytest.fixture
def format1(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format1", tmp_path / "format1")


def test_a_run_on_images_of_format_1(format1):
    run = open_run(format1 / "digits")
    assert [len(run.findings), len(run.naturals), len(run.coverage_inputs)] == [6, 1, 9]
    assert run.verdicts[0]["lighting:max=0.3"] == "proved"
    first = run.findings[0]
    assert (first.labels, first.true_label, first.change["at"]) == ([4, 9, 9], 4, [6, 14])
    assert first.certificates["radius"] == pytest.approx(0.0015315, abs=1e-7)
    for record in run.findings + run.naturals + run.coverage_inputs:
        assert (run.input(record) != run.seed(record)).sum() == record.change["l0"]
    assert len(replay(run, [demo.lenet1(), demo.lenet4(), demo.lenet5()]).failing) == 6
    assert len(augment(run)) == 6
    assert "6 findings" in build_report(run).read_text(encoding="utf-8")


def test_a_regression_run_on_a_table_of_format_1(format1):
    run = open_run(format1 / "table")
    assert run.features == ["speed", "load"]
    assert [run.input(finding).tolist() for finding in run.findings] == [[3.5, 9.5], [-4.5, 5.5]]
    assert len(replay(run, [linear([1.0, 0.0]), linear([1.0, 0.1])]).failing) == 2
    assert "2 findings" in build_report(run).read_text(encoding="utf-8")

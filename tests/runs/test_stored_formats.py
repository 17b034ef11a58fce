"""What each released format stored. Every later release must open it: never edit these files."""

import shutil
from pathlib import Path

import pytest
import torch

from deepxplore_py import augment, build_report, demo, load_models, open_run, replay
from deepxplore_py.constraints import load_constraints
from deepxplore_py.pipeline import corpus
from deepxplore_py.pipeline.rejudge import rejudge
from deepxplore_py.robust import OnceForAll
from tests.analytic import linear

HERE = Path(__file__).parent


@pytest.fixture
def format1(tmp_path):
    return shutil.copytree(HERE / "format1", tmp_path / "format1")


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


def test_a_corpus_of_format_1():
    entries = corpus.load(HERE / "corpus1")
    data = demo.digits().take(slice(3))
    assert len(entries) == 2
    assert all(
        corpus.applies(entry, data, load_constraints("occlusion", data)) for entry in entries
    )
    models = load_models([demo.lenet1(), demo.lenet4()], data)
    judged, _ = rejudge(entries, models, models[0].task, "cpu")
    assert [now.labels for now in judged] == [entry.record.labels for entry in entries]


def test_a_once_for_all_file_of_format_1():
    network, x = OnceForAll.load(HERE / "network1.oat"), torch.linspace(0, 1, 64).view(1, 1, 8, 8)
    outputs = torch.cat([network.at(0)(x), network.at(0.5, width=0.5)(x)])
    expected = [[-0.259556, 0.609098, 2.311043], [0.165611, 0.097281, 0.457282]]
    torch.testing.assert_close(outputs, torch.tensor(expected))

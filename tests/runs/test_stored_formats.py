"""What each released format stored. Every later release must open it: never edit these files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from deepxplore_py import augment, build_report, demo, load_models, open_run, replay
from deepxplore_py.constraints import load_constraints
from deepxplore_py.pipeline import corpus
from deepxplore_py.pipeline.rejudge import rejudge
from deepxplore_py.robust import OnceForAll
from tests.analytic import linear
from tests.tasks.scenes import Blocks, Colours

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


@pytest.fixture
def format2(tmp_path):
    return shutil.copytree(HERE / "format2", tmp_path / "format2")


@pytest.mark.parametrize(
    ("name", "task", "space", "found"),
    [
        ("comparison", "classify", "image", 2),
        ("objects", "detect", "image", 4),
        ("pixels", "segment", "image", 3),
        ("signal", "regress", "signal", 2),
        ("table", "regress", "table", 2),
    ],
)
def test_every_kind_of_run_of_format_2(format2, name, task, space, found):
    run = open_run(format2 / name)
    assert (run.manifest.task.name, run.space.kind, len(run.findings)) == (task, space, found)
    for finding in run.findings:
        assert run.input(finding).tobytes() != run.seed(finding).tobytes()
        assert finding.id in build_report(run).read_text(encoding="utf-8")


def test_a_comparison_of_format_2(format2):
    run = open_run(format2 / "comparison")
    record = run.manifest.comparison
    assert (record.verdict, record.cause.layer, record.cause.kind) == ("faulty", "3", "padding")
    assert [piece.regressions for piece in record.slices] == [0, 1, 1, 0]
    assert len(replay(run, [demo.lenet5(), demo.faulty_lenet5()]).failing) == 2


def test_categories_and_missing_values_of_format_2(format2):
    run = open_run(format2 / "table")
    rows = run.space.frame(np.stack([run.input(finding) for finding in run.findings]))
    assert rows["town"].tolist() == ["Rome", "Rome"]
    assert rows["load"].isna().tolist() == [False, True]


def test_boxes_and_masks_of_format_2(format2):
    pairs = {"objects": [Blocks(), Blocks(3.0)], "pixels": [Colours(), Colours(3.0)]}
    for name, models in pairs.items():
        run = open_run(format2 / name)
        assert len(replay(run, models).failing) == len(run.findings)
    (event,) = open_run(format2 / "objects").findings[0].labels[1]["events"]
    assert (event["kind"], event["box"]) == ("missed", [0.5, 0.5, 1.0, 1.0])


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

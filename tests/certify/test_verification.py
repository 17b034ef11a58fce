"""The properties of VNN-COMP 2021, whose verdicts come from other verifiers."""

import pytest

pytest.importorskip("onnx2fx")
pytest.importorskip("h5py")

from benchmarks.verification import is_sat, is_undisputed_unsat, properties


def test_no_property_with_a_counterexample_is_proved(data_dir):
    verdicts = [proved for group in properties(data_dir, is_sat) for proved in group.proved()]
    assert verdicts == [False] * 33


def test_true_properties_are_proved(data_dir):
    (group,) = properties(
        data_dir, lambda row: is_undisputed_unsat(row) and "256x2" in row["model"]
    )
    assert sum(group.proved()) >= 8

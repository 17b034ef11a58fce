import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_audit_example_finds_its_trigger_and_its_flips():
    scope = runpy.run_path(str(EXAMPLES / "audit_training_data.py"))
    (trigger,), flow = scope["result"].triggers, scope["result"].flows[0]
    assert trigger.rows.tolist() == scope["triggered"].tolist()
    assert (flow.source, flow.label) == (1, 0)


def test_the_retraining_example_lowers_the_yield():
    result = runpy.run_path(str(EXAMPLES / "retrain_on_findings.py"))["result"]
    (before,), (after,) = result.before.yields.values(), result.after.yields.values()
    assert after < 0.75 * before

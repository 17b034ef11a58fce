import errno
import subprocess
import sys

import numpy as np
import pytest
from torch import nn

from deepxplore_py import ModelSpec, demo, generate, open_run, outputs
from deepxplore_py.errors import RunError
from deepxplore_py.pipeline import runner
from deepxplore_py.runs import writer

MODELS = ("deepxplore_py.demo:lenet1", "deepxplore_py.demo:lenet4")


def run_in(folder, models=MODELS, **options):
    """Three shards, then two rounds toward a coverage target."""
    options = {"constraints": "occlusion", "coverage_target": 1, "threshold": 0.75, **options}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "shard_size", lambda shape, device: 8)
        patch.setitem(runner.COVERAGE_ROUNDS, "default", 2)
        return generate(
            models, demo.digits().take(slice(24)), out=folder, certify="none", **options
        )


def contents(run):
    files = (path for path in run.path.rglob("*") if path.suffix in (".png", ".jsonl"))
    stored = {str(path.relative_to(run.path)): path.read_bytes() for path in files}
    return stored, run.summary, run.manifest.coverage


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return run_in(tmp_path_factory.mktemp("unbroken"))


def failing(function, at, error):
    calls = iter(range(1, 10**6))

    def wrapper(*arguments, **options):
        if next(calls) == at:
            raise error
        return function(*arguments, **options)

    return wrapper


@pytest.mark.parametrize("commit", [1, 2, 3, 5, 6, 7])
def test_ctrl_c_just_before_any_commit_resumes_to_the_same_run(tmp_path, unbroken, commit):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            writer.RunWriter,
            "_commit",
            failing(writer.RunWriter._commit, commit, KeyboardInterrupt),
        )
        run_in(tmp_path)
    assert contents(run_in(tmp_path, resume=True)) == contents(unbroken)


def test_a_full_disk_keeps_what_was_found(tmp_path, unbroken):
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(RunError, match=r"No space.*--resume"),
    ):
        patch.setattr(writer, "save_input", failing(writer.save_input, 20, full))
        run_in(tmp_path)
    partial = open_run(tmp_path)
    assert not partial.complete
    assert partial.findings
    assert partial.findings == unbroken.findings[: len(partial.findings)]
    assert contents(run_in(tmp_path, resume=True)) == contents(unbroken)


def test_a_kill_in_the_middle_of_a_line_resumes_to_the_same_run(tmp_path, unbroken, pytestconfig):
    program = f"""
import os
from tests.generate.test_resume import run_in, writer
append = writer.RunWriter.append
def die(self, lines, manifest):
    if manifest.summary.seeds > 8:
        print('{{"id": "torn', end="", file=open(self.folder / "findings.jsonl", "a"), flush=True)
        os._exit(9)
    append(self, lines, manifest)
writer.RunWriter.append = die
run_in({str(tmp_path)!r})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).returncode == 9
    )
    assert open_run(tmp_path).summary.seeds == 8
    assert contents(run_in(tmp_path, resume=True)) == contents(unbroken)


def test_a_run_is_never_overwritten_or_mixed(unbroken):
    before = contents(unbroken)
    with pytest.raises(RunError, match="never overwritten"):
        run_in(unbroken.path)
    with pytest.raises(RunError, match="other values of min_gap"):
        run_in(unbroken.path, resume=True, min_gap=0.2)
    assert contents(run_in(unbroken.path, resume=True)) == before


def test_other_peoples_files_are_left_alone(tmp_path):
    (tmp_path / "findings.jsonl").write_text("mine")
    with pytest.raises(RunError, match="not an empty folder"):
        run_in(tmp_path, resume=True)
    with pytest.raises(RunError, match="Cannot write"):
        run_in(tmp_path / "findings.jsonl" / "run")
    assert (tmp_path / "findings.jsonl").read_text() == "mine"


def test_two_processes_cannot_write_one_run(tmp_path):
    with outputs.claimed(tmp_path), pytest.raises(RunError, match="Another"):
        run_in(tmp_path, resume=True)


def test_a_scaler_that_was_fitted_again_is_another_model(tmp_path):
    rows, scaler = np.arange(12.0).reshape(6, 2), tmp_path / "scaler.npz"

    def run(mean):
        np.savez(scaler, mean=mean, std=[2, 4])
        model = ModelSpec(nn.Identity(), scaler=scaler)
        return generate([model], rows, out=tmp_path / "run", resume=True, check=False)

    assert run([0, 0]).findings == run([0, 0]).findings
    with pytest.raises(RunError, match="other values of the models"):
        run([3, 0])

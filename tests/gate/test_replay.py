import json
import os
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from deepxplore_py import ModelSpec, generate
from deepxplore_py.cli import main
from deepxplore_py.errors import ModelError, RunError, UsageError
from deepxplore_py.robust import OnceForAll
from deepxplore_py.workflows.replay import replay
from tests.gate import toys
from tests.gate.toys import LIGHT, above, greys, line

OLD, NEW = (f"{toys.__file__}:at_{level}" for level in (100, 110))


def command(run, *models, extra=()):
    arguments = [word for model in models for word in ("-m", model)]
    return CliRunner().invoke(main, ["replay", str(run.path), *arguments, *extra])


def seeds(findings):
    return sorted(finding.seed_index for finding in findings)


def record_models(run, **fields):
    manifest = json.loads((run.path / "run.json").read_text())
    for model in manifest["models"]:
        model.update(fields)
    (run.path / "run.json").write_text(json.dumps(manifest))


def test_the_same_models_still_fail_and_the_folder_is_left_alone(run):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    result = command(run, OLD, NEW)
    assert result.exit_code == 1
    assert "Of 4 findings: 0 fixed, 4 still failing" in result.stdout
    assert "at_100 says day" in result.stdout
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_models_that_agree_pass_and_a_shared_mistake_is_named(run):
    result = command(run, NEW, NEW, extra=["--all"])
    assert result.exit_code == 0
    assert "2 fixed, 0 still failing, 2 shared" in result.stdout
    assert "On 2 they agree on a mistake that was there before" in result.stdout


def test_a_partial_fix_matches_arithmetic(run):
    split = [f.seed_index for f in run.findings if 100 < run.input(f).mean() <= 105]
    result = replay(run, [above(100), above(105)])
    assert 0 < len(split) < 4
    assert seeds(result.failing) == sorted(split)
    assert seeds(result.fixed) == sorted({1, 2, 4, 5} - {*split})
    assert not result


def truncate(run, finding):
    path = run.path / finding.file
    path.write_bytes(path.read_bytes()[:-20])


def link_outside(run, finding):
    outside = (run.path / finding.file).rename(run.path.parent / "outside.png")
    (run.path / finding.file).symlink_to(outside)


DAMAGE = {
    "missing": lambda run, finding: (run.path / finding.file).unlink(),
    "missing seed": lambda run, finding: (run.path / finding.seed_file).unlink(),
    "cut short": truncate,
    "swapped": lambda run, f: shutil.copy(run.path / f.seed_file, run.path / f.file),
    "outside": link_outside,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_input_is_named_and_never_fixed(run, damage):
    finding = run.findings[0]
    damage(run, finding)
    result = command(run, OLD, OLD)
    assert result.exit_code == 2
    assert "2 fixed, 0 still failing, 1 shared, 1 damaged" in result.stdout
    assert f"not judged:\n  {finding.id}: " in result.stdout
    assert command(run, OLD, NEW).exit_code == 1


def test_a_run_without_any_of_its_inputs_does_not_pass(run):
    shutil.rmtree(run.path / "inputs")
    assert len(replay(run, [above(1), above(1)]).damaged) == 4
    assert command(run, OLD, OLD).exit_code == 2


def test_code_that_the_folder_names_is_not_run_whatever_it_claims(run, tmp_path):
    (run.path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record_models(run, spec=f"{run.path / 'net.py'}:build", runs_code=False)
    result = command(run)
    assert result.exit_code == 2
    assert "can run code" in result.stderr and "-m" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, "live Python object"),
        ("some.module:build", "can run code"),
        ("{folder}/net.pt", "can run code"),
        ("{folder}/gone.onnx", "no longer at"),
        ("/{folder}/net.onnx", "plain local path"),
        ("{folder}/pipe.onnx", "not a regular file"),
        ("{folder}/net.onnx,scaler={folder}/net.pt", "second file"),
    ],
)
def test_only_plain_model_files_are_opened(run, tmp_path, spec, message):
    for name in ("net.pt", "net.onnx"):
        (tmp_path / name).write_text("not a model")
    os.mkfifo(tmp_path / "pipe.onnx")
    record_models(run, spec=spec and spec.format(folder=tmp_path), runs_code=False)
    with pytest.raises(RunError, match=message):
        replay(run.path)


def save_onnx(model, path):
    onnx = pytest.importorskip("onnx")
    make = onnx.helper
    weights = [
        onnx.numpy_helper.from_array(p.detach().numpy(), n) for n, p in model.named_parameters()
    ]
    nodes = [
        make.make_node("Flatten", ["x"], ["flat"]),
        make.make_node("Gemm", ["flat", "1.weight", "1.bias"], ["y"], transB=1),
    ]
    x, y = (
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", ["n", 1, 4, 4]), ("y", ["n", 2]))
    )
    graph, opsets = make.make_graph(nodes, "net", x, y, weights), [make.make_opsetid("", 17)]
    onnx.save(make.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return str(path)


def test_recorded_files_are_used_until_one_changes(tmp_path):
    pytest.importorskip("onnxruntime")
    files = [save_onnx(above(level), tmp_path / f"at{level}.onnx") for level in (100, 110)]
    run = generate(files, greys(90, 120), constraints=LIGHT, certify="none", out=tmp_path / "run")
    assert seeds(replay(run).failing) == [0, 1]

    save_onnx(above(100), files[1])
    refused = command(run)
    assert refused.exit_code == 2
    assert "at110 has changed since the run" in refused.stderr
    given = command(run, *files)
    assert given.exit_code == 0
    assert "at110 has changed since the run" in given.stdout


def keras_file(folder):
    keras = pytest.importorskip("keras")
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    model.set_weights([weights.detach().numpy().T for weights in above(100).parameters()])
    model.save(folder / "old, v2.keras")
    return f"{folder / 'old, v2.keras'},name=old"


def once_for_all_file(folder):
    layers = [nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), *above(100)]
    nn.init.ones_(layers[0].weight), nn.init.zeros_(layers[0].bias)
    OnceForAll(nn.Sequential(*layers)).save(folder / "old.oat")
    return f"{folder / 'old.oat'},lam=0.3"


@pytest.mark.parametrize("save", [keras_file, once_for_all_file])
def test_other_files_without_code_are_used_with_their_options(tmp_path, save):
    options = {"constraints": LIGHT, "certify": "none", "check": False}
    run = generate([save(tmp_path)], greys(90, 110), out=tmp_path / "run", **options)
    assert seeds(replay(run.path).failing) == [0, 1]


def test_the_question_cannot_be_changed_by_the_number_of_models(run):
    with pytest.raises(UsageError, match="at least two"):
        replay(run, [above(100)])
    with pytest.raises(ModelError, match="different numbers"):
        replay(run, [above(100), line([0, 1, 2], [0, 0, 0])])


def test_a_lone_model_is_not_fixed_by_giving_up_the_seed(tmp_path):
    run = generate([above(100)], greys(90), constraints=LIGHT, out=tmp_path)
    assert seeds(replay(run, [above(100)]).failing) == [0]
    assert replay(run, [above(150)]).passed
    always_day = replay(run, [above(0)])
    assert (seeds(always_day.drifted), always_day.passed) == ([0], False)
    with pytest.raises(UsageError, match="one -m"):
        replay(run, [above(0), above(0)])


def test_regression_is_judged_by_the_runs_tolerance(tmp_path):
    options = {"constraints": LIGHT, "tolerance": 5.0, "check": False}
    steep, flat = line([255], [0]), line([0], [90])
    pair = generate([steep, flat], greys(90), out=tmp_path / "pair", **options)
    assert seeds(replay(pair, [steep, flat]).failing) == [0]
    assert replay(pair, [steep, line([255], [4.9])]).passed
    assert not replay(pair, [steep, line([255], [5.1])]).passed

    alone = generate([steep], greys(90), out=tmp_path / "alone", **options)
    assert replay(alone, [line([2.55], [89.1])]).passed
    assert "very same output" in replay(alone, [flat]).faults[0]
    assert seeds(replay(alone, [line([0], [0])]).drifted) == [0]


def test_rows_of_features_replay_exactly(tmp_path):
    x = np.random.default_rng(0).random((20, 16))
    first, second = line([0, 40], [0, -20]), line([0, 40], [0, -21])
    run = generate([first, second], x, out=tmp_path)
    result = replay(run, [first, second])
    assert len(result.failing) == run.summary.found > 0
    assert torch.allclose(
        *(torch.tensor([f.gap for f in fs]) for fs in (result.failing, run.findings)), atol=1e-5
    )


def test_a_run_with_no_findings_passes_without_models(tmp_path):
    run = generate([above(100), above(110)], greys(20), constraints=LIGHT, out=tmp_path)
    result = command(run)
    assert (result.exit_code, result.stdout) == (0, "This run has no findings to replay.\n")


def test_names_cannot_steer_the_terminal(run):
    path = run.path / "findings.jsonl"
    path.write_text(path.read_text().replace('"source": null', '"source": "a\\u001b[2J\\nPassed"'))
    text = str(replay(run.path, [ModelSpec(above(100)), above(110)]))
    assert "a\\x1b[2J\\nPassed" in text


@pytest.mark.parametrize("name", ["report", "replay"])
def test_records_that_do_not_fit_get_a_message(run, name):
    path = run.path / "findings.jsonl"
    path.write_text(path.read_text().replace('"linf"', '"other"'))
    result = CliRunner().invoke(main, [name, str(run.path), *["-m", OLD] * 2 * (name == "replay")])
    assert result.exit_code == 2
    assert "is damaged" in result.output

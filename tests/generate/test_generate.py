import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from benchmarks.recheck import sound_share
from deepxplore_py import DeepXploreError, demo, generate, measure_coverage, open_run
from deepxplore_py.cli import main
from deepxplore_py.pipeline.gate import Gate
from tests.analytic import Threshold, grey

LENETS = [f"deepxplore_py.demo:{name}" for name in ("lenet1", "lenet4", "lenet5")]
DIGITS = "deepxplore_py.demo:digits"
COMMAND = ["generate", "-m", LENETS[0], "-m", LENETS[2], "--seeds", DIGITS, "--num-seeds", "10"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    constraints = [
        "lighting",
        "occlusion",
        "occlusion:size=10x10,at=0x0",
        "blackout",
        "linf:eps=0.1",
    ]
    out = tmp_path_factory.mktemp("run")
    return generate(LENETS, DIGITS, num_seeds=60, constraints=constraints, out=out)


def test_every_saved_finding_survives_an_outside_check(run):
    networks = [nn.Sequential(f(), nn.Softmax(1)) for f in (demo.lenet1, demo.lenet4, demo.lenet5)]
    assert all(counts.found for counts in run.summary.constraints.values())
    assert sound_share(run.path, networks, demo.digits().x[..., 0]) == 1


def test_the_records_agree_with_each_other(run):
    summary = run.summary
    assert len({(f.seed_index, f.constraint) for f in run.findings}) == summary.found
    assert len({f.id for f in run.findings}) == summary.found
    assert summary.found + summary.proved + summary.unknown == 5 * summary.agreed
    assert all(run.verdicts[f.seed_index][f.constraint] == "found" for f in run.findings)
    assert not {f.seed_index for f in run.naturals} & run.verdicts.keys()
    for finding in run.findings:
        assert (run.seed(finding) == demo.digits().x[finding.seed_index]).all()
        assert (run.input(finding) != run.seed(finding)).sum() == finding.change["l0"]


def test_the_folder_keeps_its_contract_and_can_be_moved(run, tmp_path):
    manifest = json.loads((run.path / "run.json").read_text())
    assert {"seeds", "natural", "found", "proved", "unknown"} <= manifest["summary"].keys()
    assert {"search", "certify", "total"} <= manifest["seconds"].keys()
    assert all(model["sha256"] and model["runtime"] for model in manifest["models"])
    moved = open_run(shutil.copytree(run.path, tmp_path / "moved"))
    assert moved.findings == run.findings
    assert (moved.path / "report.html").exists()


def test_every_finding_has_a_radius_below_each_margin(run):
    for finding in run.findings:
        models = finding.certificates["models"]
        assert finding.certificates["radius"] == min(model["radius"] for model in models)
        assert all(0 <= model["radius"] <= model["margin"] for model in models)


def test_verdicts_are_found_proved_or_unknown(tmp_path):
    # The models differ on means from 101 to 109, and the Lipschitz bound of a mean is exact.
    models, seeds = [Threshold(100.5 / 255), Threshold(109.5 / 255)], grey(95, 250, 105)
    run = generate(
        models,
        seeds,
        constraints=["lighting", "linf", "blur"],
        out=tmp_path,
        check=False,
        certify="bounds",
    )
    assert list(run.verdicts[0].values()) == ["found", "found", "unknown"]
    assert list(run.verdicts[1].values()) == ["proved", "proved", "unknown"]
    assert [finding.seed_index for finding in run.naturals] == [2]


def test_the_seed_decides_the_run(tmp_path):
    def inputs(name, seed):
        options = {"constraints": "occlusion", "strategy": "random", "certify": "none"}
        run = generate(
            models, demo.digits().take(slice(20)), out=tmp_path / name, seed=seed, **options
        )
        return [run.input(finding).tobytes() for finding in run.findings]

    models = [demo.lenet1(), demo.lenet5()]
    state = torch.get_rng_state()
    assert inputs("a", 1) == inputs("b", 1) != inputs("c", 2)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_coverage_target_saves_the_inputs_behind_its_count(tmp_path):
    def cover(name, **options):
        run = generate(
            LENETS[1:],
            demo.digits().take(slice(5)),
            constraints="linf:eps=0.1",
            threshold=0.75,
            coverage_target=0.5,
            certify="none",
            out=tmp_path / name,
            **options,
        )
        return run, sum(model.covered - model.seeds for model in run.manifest.coverage)

    run, gain = cover("with")
    assert gain > 1.5 * cover("without", lambda2=0)[1]
    saved = [run.input(record) for record in run.findings + run.coverage_inputs]
    inputs = np.concatenate([demo.digits().x[:5], saved])
    recount = measure_coverage(LENETS[1:], inputs, threshold=0.75, check=False)
    assert [m.covered for m in recount.models] == [m.covered for m in run.manifest.coverage]


def test_rows_are_saved_exactly_and_list_what_changed(tmp_path):
    rows = np.array([[10**13 + 1, 0.1], [10**13 + 3, 0.2], [10**13 + 7, 0.9]])
    np.savez(data := tmp_path / "rows.npz", x=rows, feature_names=["stamp", "ratio"])
    models = [Threshold(level, region=np.s_[:, 1:]) for level in (0.4, 0.6)]
    run = generate(models, data, out=tmp_path / "run")
    assert len(run.findings) == 3
    for finding in run.findings:
        (stamp, ratio), seed = run.input(finding), rows[finding.seed_index]
        assert stamp == seed[0]
        assert 0.4 < ratio < 0.6
        assert finding.change["features"] == [{"name": "ratio", "from": seed[1], "to": ratio}]
    assert run.features == ["stamp", "ratio"]


def test_models_that_never_agree_are_said_to_and_fail_the_gate(tmp_path):
    run = generate([Threshold(0.1), Threshold(0.9)], grey(99, 120), out=tmp_path, check=False)
    assert str(run).startswith("The models disagree on all 2 seeds as they are.")
    assert not Gate.of(run, allow_natural=True).passes()


def test_a_run_is_not_written_among_its_seeds(tmp_path):
    with pytest.raises(DeepXploreError, match="only read"):
        generate(LENETS, tmp_path, out=tmp_path / "run")


def test_options_may_be_numpy_numbers(tmp_path):
    options = {"seed": np.int64(1), "min_gap": np.float32(0.25), "constraints": "lighting"}
    run = generate([Threshold(0.4)], grey(90), out=tmp_path, **options)
    assert (run.manifest.settings["min_gap"], run.summary.found) == (0.25, 1)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([], 0, "Next: open"),
        (["--max-findings", "0"], 1, "--max-findings"),
        (["--max-findings", "5%"], 1, "--max-findings"),
        (["--max-findings", "100%"], 0, "Yield"),
        (["--min-gap", "2"], 2, "--min-gap is 2.0"),
        (["--step", "3"], 2, "--strategy paper"),
        (["--coverage-target", "80"], 2, "such as 0.8"),
        (["-c", "occlusion:size=99"], 2, "28x28"),
    ],
)
def test_exit_status(tmp_path, arguments, status, text):
    result = CliRunner().invoke(
        main, [*COMMAND, "--certify", "none", "--out", tmp_path, *arguments]
    )
    assert (result.exit_code, text in result.output) == (status, True), result.output


def test_help_imports_no_framework():
    program = (
        "import sys; from deepxplore_py.cli import main; main(['--help'], standalone_mode=False);"
        "print({'torch', 'numpy', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")

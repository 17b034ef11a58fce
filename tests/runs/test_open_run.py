from dataclasses import replace

import pytest

from deepxplore_py import generate, open_run
from deepxplore_py.errors import RunError
from tests.analytic import Threshold, grey


@pytest.fixture
def folder(tmp_path):
    models, out = [Threshold(0.4), Threshold(0.45)], tmp_path / "run"
    return generate(models, grey(80, 90), constraints="lighting", certify="none", out=out).path


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("run.json", '"format": 2', '"format": 3', "has format 3"),
        ("run.json", '"summary"', '"sumary"', "run.json is damaged"),
        ("run.json", '"found": 2', '"found": 3', "should have 3"),
        ("findings.jsonl", '"seed_index": 1', '"seed_index": "1"', "Line 2 .* Expected `int`"),
        ("verdicts.jsonl", '"seed_index"', '"seed"', "Line 1 .* damaged"),
        ("findings.jsonl", "}\n", "\n", "Line 1 .* damaged"),
    ],
)
def test_damage_is_named(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        run = open_run(folder)
        run.findings, run.verdicts  # noqa: B018


def test_nothing_outside_the_folder_is_read(folder):
    run = open_run(folder)
    finding = run.findings[0]
    outside = (folder / finding.file).rename(folder.parent / "outside.png")
    (folder / finding.file).symlink_to(outside)
    for name in ("../outside.png", str(outside), finding.file):
        with pytest.raises(RunError, match="outside it"):
            run.input(replace(finding, file=name))


def test_a_linked_folder_of_inputs_is_not_followed(folder):
    (folder / "inputs").symlink_to((folder / "inputs").rename(folder.parent / "outside"))
    run = open_run(folder)
    with pytest.raises(RunError, match="outside it"):
        run.input(run.findings[0])

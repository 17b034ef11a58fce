from pathlib import Path

import numpy as np
import pytest

from deepxplore_py import load_data
from deepxplore_py.constraints import load_constraints
from deepxplore_py.errors import DeepXploreError

READY = Path(__file__).parents[2] / "constraints"


def specs(sources, side=28):
    data = load_data(np.zeros((2, side, side), np.uint8))
    return [constraint.spec for constraint in load_constraints(sources, data)]


def test_bare_budgets_follow_the_image_size():
    assert specs([]) == ["lighting:max=0.3", "occlusion:size=4x4", "blackout:size=2x2,count=4"]
    assert specs(["occlusion", "linf"], 224) == ["occlusion:size=32x32", "linf:eps=4/255"]


def test_case_and_spaces_do_not_matter():
    assert specs("Occlusion: Size=4X4, at=0x0") == ["occlusion:size=4x4,at=0x0"]


@pytest.mark.parametrize(("name", "side"), [("digits", 28), ("photos", 224), ("driving", 100)])
def test_ready_files_load_and_their_specs_load_again(name, side):
    loaded = specs(READY / f"{name}.toml", side)
    assert len(loaded) >= 5
    assert specs(loaded, side) == loaded


def test_the_pdf_rules_free_the_published_features(data_dir):
    data = load_data(data_dir / "pdf" / "contagio.npz")
    limits = load_constraints(READY / "pdf.toml", data)[0].limits
    assert ((limits.rises & ~limits.falls).sum(), limits.falls.sum()) == (33, 35)


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    path = tmp_path / "BUDGET.TOML"
    path.write_bytes(b"\xef\xbb\xbf[[Occlusion]]\r\nsize = 3\r\n\r\n[[Occlusion]]\r\nsize = 5\r\n")
    assert specs(str(path)) == ["occlusion:size=3", "occlusion:size=5"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hail", "Unknown constraint"),
        ("lighting:0.3", "key=value"),
        ("lighting:max=0.1,max=0.2", "each setting once"),
        ("lighting:eps=0.3", "It takes: max"),
        ("lighting:max=nan", "above 0"),
        ("linf:eps=4", "write 4/255"),
        ("linf:eps=1/0", "above 0"),
        ("linf:eps=0.001", "one grey level"),
        ("occlusion:size=40x4", "within the images' 28x28"),
        ("occlusion:size=10x10,at=19x0", "to 18x18"),
        ("occlusion:at=5", "ROWxCOLUMN"),
        ("blackout:count=0", "from 1"),
        ("features", "applies to tables"),
        ("absent.toml", "Cannot read absent.toml"),
        (["lighting", "lighting:max=0.3"], "given twice"),
    ],
)
def test_a_bad_constraint_is_refused_with_its_cause(source, message):
    with pytest.raises(DeepXploreError, match=message):
        specs(source)

import shlex
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from deepxplore_py import Comparison, ModelSpec, compare, demo, load_data, open_run
from deepxplore_py.cli import main
from deepxplore_py.reporting.run import provenance
from tests.gate import toys
from tests.gate.toys import LIGHT, above, greys
from tests.reporting.helpers import HOSTILE, UNFINISHED, cards, edit_manifest

LEVELS = np.array([*range(101, 111), *range(60, 70), *range(160, 170)] * 3)
"""The baseline is right on all, and the candidate wrong on a third."""


@pytest.fixture(scope="module")
def _worse(tmp_path_factory):
    models = ModelSpec(above(100), name="old"), ModelSpec(above(110), name=HOSTILE)
    data, out = (greys(*LEVELS), (LEVELS > 100).astype(int)), tmp_path_factory.mktemp("worse")
    options = {"constraints": LIGHT, "classes": ["night", "day"], "check": False}
    return compare(*models, data, relation="version", out=out, **options)


@pytest.fixture
def worse(_worse, tmp_path):
    return Comparison(open_run(shutil.copytree(_worse.run.path, tmp_path / "run")))


def test_it_goes_from_the_verdict_to_what_to_do(worse, show):
    page = show(worse.run)
    assert page.inner_text("h1") == worse.headline and worse.headline.startswith("Worse")
    sections = page.locator("section").evaluate_all("all => all.map(section => section.id)")
    assert sections[:4] == ["slices", "examples", "next", "strengths"]
    assert page.locator("#layers, img[src=x]").count() == 0
    assert all(
        f"{HOSTILE}\t" in card and "true label day" in card for card in cards(page, "examples")
    )
    assert len(cards(page, "examples")) == 3
    for name in ("report.html", "summary.md"):
        assert str(worse.run.path) not in (worse.run.path / name).read_text("utf-8")


def test_an_interval_lies_beyond_the_allowance_only_if_its_slice_is_worse(worse, show):
    rows = show(worse.run).locator(".slices tbody tr").all()
    assert {part.worse for part in worse.slices} == {True, False}
    for row, part in zip(rows, worse.slices, strict=True):
        low, allowed = (
            float(row.locator(line).get_attribute("x1")[:-1]) for line in (".span", ".allowed")
        )
        assert (low > allowed) == part.worse == ("worse" in row.text_content())
        assert f"{part.low:+.1%} to {part.high:+.1%}" in row.text_content()


def test_accuracy_is_plotted_against_strength(worse, show):
    plot = show(worse.run).locator("#strengths svg")
    ticks = {
        float(text.text_content()[:-1]): float(text.get_attribute("y")) - 4
        for text in plot.locator("[text-anchor=end]").all()
    }
    for role, level in (("baseline", 100), ("candidate", 110)):
        points = plot.locator(f".line.{role}").get_attribute("d")[1:].split("L")
        right = [
            ((LEVELS + s > level) == (LEVELS > 100)).mean() for s in (-20, -14, -7, 0, 7, 14, 20)
        ]
        expected = np.interp(100 * np.array(right), list(ticks), list(ticks.values()))
        assert [float(point.split()[1]) for point in points] == pytest.approx(expected, abs=0.2)


def test_the_faulty_layer_alone_stands_above_what_its_format_explains(tmp_path, show):
    seeds = load_data(demo.digits(), count=12)
    result = compare(
        demo.lenet5(), demo.faulty_lenet5(), seeds, constraints="lighting", out=tmp_path
    )
    page = show(tmp_path)
    assert "at layer 3 (padding)" in page.inner_text("h1")
    assert result.cause.explanation in page.inner_text("header")
    dots, bands = (
        page.locator(f".errors {shape}").evaluate_all(f"all => all.map(e => e.{y}.baseVal.value)")
        for shape, y in (("circle", "cy"), ("rect", "y"))
    )
    layers = zip(result.record.layers, dots, bands, strict=True)
    assert [layer.layer for layer, dot, band in layers if dot < band] == ["3"]


@pytest.mark.parametrize("verdict", ["faithful", "no-worse"])
def test_a_candidate_that_passes_has_no_examples_against_it(worse, verdict, show):
    with edit_manifest(worse.run) as manifest:
        manifest["comparison"]["verdict"] = verdict
    page = show(worse.run)
    assert not cards(page, "examples") and "You may ship it" in page.inner_text("#next")


def test_a_comparison_that_was_cut_off_gives_no_verdict(worse, show):
    with edit_manifest(worse.run) as manifest:
        manifest |= {"comparison": None, "progress": UNFINISHED}
    header, folder = show(worse.run).inner_text("header"), worse.run.path
    for text in (header, str(open_run(folder)), (folder / "summary.md").read_text("utf-8")):
        assert "No verdict yet" in text and "--resume" in text and "can be made" not in text


def test_its_command_repeats_it(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", greys(*LEVELS))
    models = [f"{toys.__file__}:at_{level}" for level in (100, 110)]
    options = {"relation": "version", "allow": "7.5%", "constraints": LIGHT, "num_seeds": 40}
    first = compare(*models, tmp_path / "x.npy", out=tmp_path / "first", **options)
    words = shlex.split(provenance.command(first.run.manifest, "again").replace("\\\n", ""))
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, words[1:]).exit_code == first.status
    assert open_run("again").manifest.comparison == first.record


def test_a_comparison_whose_time_was_up_before_any_seed(tmp_path, show):
    compare(above(100), above(110), greys(*LEVELS), time_limit="0.000001s", out=tmp_path)
    page = show(tmp_path)
    assert "after 0 of 90 seeds" in page.inner_text("h1") and "--resume" in page.inner_text("#next")

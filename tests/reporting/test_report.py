import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from deepxplore_py import ModelSpec, generate, open_run
from deepxplore_py.cli import main
from deepxplore_py.reporting.run import gallery, pictures, provenance
from deepxplore_py.reporting.run.charts import Axis
from deepxplore_py.reporting.run.digest import Digest
from deepxplore_py.reporting.wording import Wording, worst_first
from deepxplore_py.workflows.report import build_report
from tests.gate import toys
from tests.gate.toys import LIGHT, above, greys, line
from tests.reporting.helpers import HOSTILE, UNFINISHED, cards, edit_findings, edit_manifest


def embedded(run):
    text = build_report(run.path).read_text("utf-8")
    return json.loads(text.partition('id="data">')[2].partition("</script>")[0]), text


def test_the_first_screen_has_the_verdict_and_the_counts(run, show):
    page = show(run)
    assert "disagree on 4 of the 6 seeds" in page.inner_text("h1")
    cells = page.locator(".overview .card").first.locator("td").all_inner_texts()
    assert [cell.strip() for cell in cells] == [run.findings[0].constraint, "4", "2", "0", "1"]
    (natural,) = cards(page, "naturals")
    assert "seed 3" in natural


def test_groups_open_and_findings_filter_and_sort(run, show):
    page = show(run)
    assert len(cards(page)) == 2
    page.get_by_role("button", name="1 more like it").first.click()
    assert len({*page.locator("#findings h3").all_inner_texts()}) == 1 and len(cards(page)) == 2
    page.get_by_role("button", name="All groups").click()

    findings = page.locator("#findings")
    findings.get_by_label("One per group").uncheck()
    findings.get_by_label("Order").select_option(label="Smallest change")
    smallest_first = sorted(run.findings, key=lambda finding: finding.change["linf"])
    assert [f.file in card for f, card in zip(smallest_first, cards(page), strict=True)] == [
        True
    ] * 4
    findings.get_by_label("Changed its answer").select_option(label=run.manifest.models[1].name)
    assert sorted(card.split("seed ")[-1][0] for card in cards(page)) == ["4", "5"]
    findings.get_by_label("Search").fill("seed 5")
    (card,) = cards(page)
    assert all(text in card for text in ("darker by", "night", "day", "Radius", "Margin"))


def test_the_difference_marks_the_pixels_that_changed(tmp_path, show):
    run = generate([above(100)], greys(99), constraints="occlusion:size=1x2", out=tmp_path)
    page = show(run)
    canvas = page.locator("canvas[width='4']")
    drawn = canvas.evaluate("c => [...c.getContext('2d').getImageData(0, 0, 4, 4).data]")
    (finding,) = run.findings
    changed = (run.input(finding) != run.seed(finding)).ravel()
    assert changed.any() and np.array_equal(np.array(drawn[3::4]) > 0, changed)
    assert "0 becomes 1" in cards(page)[0]


def test_only_a_true_label_makes_a_model_wrong(run, tmp_path, show):
    page = show(run)
    rows = page.locator("#findings article").first.locator("tbody tr").all_inner_texts()
    truth = cards(page)[0].split("true label ")[1].split()[0]
    assert ["wrong" in row for row in rows] == [truth not in row for row in rows]
    unlabelled = generate(
        [above(100), above(110)], greys(90), constraints=LIGHT, out=tmp_path / "u"
    )
    assert show(unlabelled).locator(".wrong, th:text('Wrong')").count() == 0


def test_names_stay_text(tmp_path, show):
    (tmp_path / "seeds").mkdir()
    Image.fromarray(greys(90)[0, ..., 0]).save(tmp_path / "seeds" / "<b>bold&lt;.png")
    run = generate(
        [ModelSpec(above(100), name=HOSTILE), above(110)],
        tmp_path / "seeds",
        constraints=LIGHT,
        classes=["<u>night", HOSTILE + "day"],
        out=tmp_path / "<i>run",
    )
    page = show(run)
    assert all(text in cards(page)[0] for text in ("<b>bold&lt;.png", "<u>night", HOSTILE + "day"))
    assert HOSTILE in page.inner_text("header") and "<i>run" in page.title()
    assert page.locator("u, i, img[src=x]").count() == 0


def test_dark_and_narrow(run, show):
    page = show(run)
    paper = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) < 50 < 200 < light
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_table_of_regression_shows_features_and_values(tmp_path, show):
    x = np.random.default_rng(0).random((5, 16))
    np.savez(tmp_path / "x.npz", x=x, feature_names=[f"<f{i}>" for i in range(16)])
    models = [line([10], [0]), line([0], [5])]
    run = generate(models, tmp_path / "x.npz", tolerance=1.5, check=False, out=tmp_path / "run")
    worst = worst_first(run.findings)[0]
    feature, card = worst.change["features"][0], cards(show(run))[0]
    assert f"{feature['name']}\t{feature['from']:.6g} → {feature['to']:.6g}" in card
    assert f"{worst.seed_labels[0]:.4g}\t{worst.labels[0]:.4g}" in card


def test_a_missing_input_is_named_and_a_link_out_is_not_followed(run, tmp_path, show):
    missing, linked = (run.path / finding.file for finding in run.findings[:2])
    missing.unlink()
    linked.symlink_to(linked.rename(tmp_path / "secret.png"))
    (run.path / "report.html").unlink()
    (run.path / "report.html").symlink_to(tmp_path / "secret.png")
    alarm = show(run).inner_text(".note.alarm")
    assert f"{missing.name} is missing" in alarm and "lies outside" in alarm
    assert (tmp_path / "secret.png").read_bytes().startswith(b"\x89PNG")


def test_worst_first_is_a_large_gap_from_a_small_change(run):
    cases = {"best": (0.1, 9), "worst": (0.9, 1), "large change": (0.9, 9)}
    findings = [
        replace(run.findings[0], id=name, gap=gap, change={"linf": size})
        for name, (gap, size) in cases.items()
    ]
    assert [f.id for f in worst_first(findings)] == ["worst", "large change", "best"]


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(0.01, 1)), max_size=40), st.integers(1, 9))
def test_the_worst_of_every_group_is_kept(_original, cases, most):
    findings = [replace(_original.findings[0], labels=[a, 9], gap=gap) for a, gap in cases]
    run = SimpleNamespace(read=lambda file, only: [findings[line] for line in sorted(only)])
    digest = Digest(findings, Wording.of(_original))
    del digest.first[5:]  # The others are read again.
    kept = gallery.Gallery(run, "", digest, most).findings
    groups = {label for label, _ in cases}
    assert len(kept) == min(len(cases), max(most, len(groups)))
    for label in groups:
        assert (label, max(g for a, g in cases if a == label)) in [
            (f.labels[0], f.gap) for f in kept
        ]


def test_what_is_left_out_is_said(run, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_FINDINGS", 3)
    monkeypatch.setattr(pictures, "MAX_BYTES", 1)
    data, text = embedded(run)
    assert len(data["findings"]["items"]) == 3 and len(data["pictures"]) == 2
    assert "lists 3 of the 4" in text and "pictures of 2 were left out" in text


def test_a_small_change_to_a_large_picture_survives_shrinking():
    seed = np.full((1000, 700, 3), 100, np.uint8)
    x = seed.copy()
    x[500, 350, 2] -= 1
    difference = pictures._difference(x.astype(float) - seed)
    assert max(difference.shape) <= 160
    assert np.argwhere(difference != 128).tolist() == [[500 // 7, 350 // 7, 0]]


def test_large_pictures_become_thumbnails(tmp_path, show):
    x = np.random.default_rng(0).integers(60, 120, (1, 224, 224, 1), np.uint8)
    model = nn.Sequential(nn.AvgPool2d(56), above(100))
    run = generate([model], x, constraints=LIGHT, certify="none", out=tmp_path)
    page = show(run)
    assert page.locator("canvas[width='112']").evaluate("canvas => canvas.height") == 112
    assert "certificates off" in page.inner_text("#radii")


def test_a_run_without_findings_and_an_incomplete_one(tmp_path, show):
    run = generate([above(100), above(110)], greys(20), constraints=LIGHT, out=tmp_path)
    page = show(run)
    assert "No disagreement" in page.inner_text("h1") and not cards(page)
    with edit_manifest(run) as manifest:
        manifest |= {"progress": UNFINISHED, "notes": ["Mind!"]}
    header = show(run).inner_text("header")
    assert "incomplete" in header and "Mind!" in header


def test_uncertified_models_and_tiny_radii_are_called_so(run, show):
    with edit_findings(run) as findings:
        for proofs in (finding["certificates"] for finding in findings):
            proofs["radius"] = proofs["models"][0]["radius"] = 0.002999
            proofs["models"][1] |= {"radius": None, "reason": "it has attention"}
    page = show(run)
    assert "0.0029, under one grey level" in cards(page)[0]
    assert "Not certified: it has attention" in page.inner_text("#radii")


def test_bounds_are_rounded_outward(run, show):
    with edit_findings(run) as findings, edit_manifest(run) as manifest:
        for proof in (proof for finding in findings for proof in finding["certificates"]["models"]):
            proof |= {"radius": 0.12399, "margin": 0.45601}
        manifest["models"][0]["certificate"]["lipschitz"] = 78.901
    page = show(run)
    assert "0.12\t0.457" in cards(page)[0]
    facts = "Median radius 0.123. Median margin 0.457. Lipschitz bound 78.91."
    assert facts in page.inner_text("#radii")


@given(st.floats(1e-9, 1e9), st.floats(1, 1e6))
def test_axes_hold_their_values(value, factor):
    for axis in (Axis.linear(value), Axis.log(value / factor, value)):
        assert 0 <= axis.share(value) <= 1 + 1e-6 and 2 <= len(axis.ticks) <= 7


def test_the_command_repeats_the_run_through_a_shell(tmp_path):
    folder = tmp_path / "it's $(touch ran) here"
    folder.mkdir()
    net = shutil.copy(toys.__file__, folder)
    np.save(folder / "x.npy", greys(*range(70, 140)).repeat(2, 1).repeat(2, 2))
    (folder / "light.toml").write_text("[lighting]\nmax = 0.07")
    run = generate(
        [f"{net}:at_100,name=a b", f"{net}:at_110"],
        folder / "x.npy",
        constraints=[folder / "light.toml", "linf:eps=3/255"],
        num_seeds=20,
        seed=7,
        min_gap=0.2,
        check=False,
        size=(4, 4),
        classes=["-night", "day"],
        out=tmp_path / "first",
    )
    assert provenance.obstacle(run.manifest) is None
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = provenance.command(run.manifest, "again")
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    again = open_run(tmp_path / "again")
    assert again.findings == run.findings != []
    assert again.manifest.data == run.manifest.data
    assert not (tmp_path / "ran").exists()


def test_the_command_knows_every_setting_and_its_default(tmp_path):
    run = generate([above(100)], greys(20), out=tmp_path)
    manifest = replace(run.manifest, data=replace(run.manifest.data, source="seeds"))
    assert provenance.command(manifest, "again").count(" --") == 2


def test_the_report_command_rebuilds_it_and_says_why_live_models_have_no_command(run):
    (run.path / "report.html").unlink()
    result = CliRunner().invoke(main, ["report", str(run.path)])
    assert result.stdout == f"{run.path / 'report.html'}\n"
    assert "passed in live models" in (run.path / "report.html").read_text("utf-8")
    assert CliRunner().invoke(main, ["report", str(run.path / "inputs")]).exit_code == 2

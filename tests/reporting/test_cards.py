"""What the cards and their controls say of each kind of input and answer."""

import numpy as np
import pytest
import torch

from deepxplore_py import ModelSpec, generate
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.spaces import Signals
from tests.gate.toys import LIGHT, above, greys, line
from tests.reporting.helpers import cards, edit_findings, seeds_shown
from tests.tasks.scenes import Blocks, scenes


def listing_all(page):
    page.locator("#findings").get_by_label("One per group").uncheck()
    return page


def test_the_first_screen_says_what_to_judge_by_and_what_to_do(run, show):
    header = show(run).inner_text("header")
    # The second model is wrong on the level 105 alone.
    for text in ("agree on 6 of the 7", "100.0%", "85.7%", "A seed is", "deepxplore compare -m"):
        assert text in header


def test_patterns_are_stated_and_a_number_finds_one_seed(tmp_path, show):
    levels = [*[20] * 5, 115, *[20] * 44, *range(111, 121), 90]
    run = generate([above(100), above(110)], greys(*levels), constraints=LIGHT, out=tmp_path)
    page = listing_all(show(run))
    assert "nearly all findings go one way: darker in 11 of 12" in page.inner_text("#patterns")
    for text in ("5", "Seed 5"):
        page.locator("#findings").get_by_label("Search").fill(text)
        assert seeds_shown(page) == [5]
    page.locator("#findings").get_by_label("Search").fill("")
    page.locator("#findings").get_by_label("Answer on the seed").select_option("0")
    assert seeds_shown(page) == [60]


def test_a_finding_in_which_both_models_moved_is_listed_under_each(run, show):
    with edit_findings(run) as findings:
        findings[0]["labels"] = [2, 3]
    page, listed = listing_all(show(run)), []
    for model in run.manifest.models:
        page.locator("#findings").get_by_label("Changed its answer").select_option(model.name)
        listed.append(seeds_shown(page))
    assert listed == [[1, 2], [1, 4, 5]]


def test_the_alarm_colour_is_for_a_model_that_the_change_made_wrong(run, show):
    with edit_findings(run) as findings:
        findings[0]["true_label"] = 1  # Only the model that left the seed's answer is right.
    page = listing_all(show(run))
    for seed, marks, alarms in (("1", ["right", "wrong already"], 0), ("2", ["wrong", "right"], 1)):
        page.locator("#findings").get_by_label("Search").fill(seed)
        assert page.locator("#findings .mark").all_inner_texts() == marks
        assert page.locator("#findings :is(.wrong, .alarm)").count() == alarms


def test_radii_sort_beside_an_uncertified_model_and_noise_is_no_radius(run, show):
    with edit_findings(run) as findings:
        for finding, radius in zip(findings, (0.1, 8.6e-16, 0.3, 0.2), strict=True):
            proofs = finding["certificates"]
            proofs["models"][0]["radius"] = radius
            proofs["radius"] = proofs["models"][1]["radius"] = None
    page = listing_all(show(run))
    page.locator("#findings").get_by_label("Order").select_option(label="Largest radius")
    assert [card.split("\nseed ")[1][0] for card in cards(page)] == ["4", "5", "1", "2"]
    assert "≈0" in cards(page)[-1] and "e-16" not in page.inner_text("main")


def test_features_are_all_shown_and_can_be_ranked_and_searched(tmp_path, show):
    x, names = np.random.default_rng(0).random((12, 16)), [f"f{i}" for i in range(16)]
    np.savez(tmp_path / "x.npz", x=x, feature_names=names)
    models = [line([10], [0]), line([0], [5])]
    options = {"tolerance": 3, "check": False, "certify": "none", "constraints": "features"}
    run = generate(models, tmp_path / "x.npz", out=tmp_path / "run", **options)
    with edit_findings(run) as findings:
        for number, finding in enumerate(findings):
            changed = names if number == 0 else ["f1", "f2"][: 1 + number % 2]
            finding["change"]["features"] = [{"name": n, "from": 0, "to": 1} for n in changed]
    page, total = listing_all(show(run)), len(findings)
    assert f"f1 is changed in the most findings: {total} of {total}" in page.inner_text("#patterns")
    page.locator("#findings").get_by_label("Search").fill("f15")
    assert len(cards(page)) == 1 and page.inner_text(".features mark") == "f15"
    page.get_by_text("The other 10").click()
    assert all(f"{name}\t0 → 1" in cards(page)[0] for name in names)
    page.keyboard.press("Escape")
    assert "f14" not in cards(page)[0]


def test_a_table_that_is_cut_says_that_it_scrolls(run, show):
    page = show(run)
    assert page.locator(".scroll.cut").count() == 0
    page.set_viewport_size({"width": 320, "height": 700})
    box = page.locator("#reproduce .scroll.cut[tabindex='0']")
    assert "Scroll" in box.evaluate("box => getComputedStyle(box, '::before').content")


def test_only_a_picture_that_fails_says_that_it_cannot_be_shown(run, show):
    (run.path / run.findings[0].file).write_bytes(b"not a picture")
    page = listing_all(show(run))
    broken = page.locator("img[alt^='Cannot show']")
    broken.wait_for(state="attached")
    assert "seed 1, brighter" in broken.get_attribute("alt")


def test_a_failure_is_named_and_has_no_gap(tmp_path, show):
    def fragile(x):
        scores = above(100)(torch.tensor(x)).detach().numpy()
        return np.where(x.mean((1, 2, 3))[:, None] > 0.8, np.nan, scores)

    models = [above(100), ModelSpec(fragile, name="half")]
    (card,) = cards(show(generate(models, greys(200), constraints=LIGHT, out=tmp_path)))
    assert card.startswith("half gives NaN") and "half\tgives NaN" in card and "gap" not in card


def test_an_embedding_is_shown_by_how_far_it_moved(tmp_path, show):
    slope, offset = [40, 0, 0, 0, 0, 0], [-20, 1, 1, 1, 1, 1]
    models = [ModelSpec(line(s, offset), name=n) for n, s in (("a", slope), ("b", slope))]
    models[1].source[1].weight.data[1, 0], models[1].source[1].bias.data[1] = 40, -19
    run = generate(models, greys(128), task="embed", constraints=LIGHT, out=tmp_path)
    (finding,), (card,) = run.findings, cards(show(run))
    moved = 1 - np.dot(finding.labels[1], finding.seed_labels[1])
    assert float(card.split("\nb\t")[1].split()[0]) == pytest.approx(moved, rel=0.01)
    assert "b moves by" in Wording.of(run).sentence(finding)


@pytest.mark.parametrize("shape", [(2, 40), (2, 16_000), (12, 49)])
def test_a_change_to_one_step_of_a_signal_shows_at_its_place(shape):
    space, seed = Signals.of(shape), np.random.default_rng(0).random(shape)
    x = seed.copy()
    x[0, shape[1] // 4] += 0.5
    change = space.change_map(seed, x)[..., 0]
    rows, columns = change.nonzero()
    assert change.min() == 0 < change.max()
    assert abs(columns.mean() / change.shape[1] - 0.25) < 0.02
    # The first channel is the top curve, or the bottom row of a heat map.
    assert set(rows < len(change) / 2) == {shape[0] == 2}
    assert (space.picture(x, seed) != space.picture(seed)).any()


def test_each_models_boxes_are_drawn_on_its_own_picture(tmp_path, show):
    models = [ModelSpec(Blocks(), name="sound"), ModelSpec(Blocks(8), name="blind")]
    run = generate(models, scenes(8), out=tmp_path)
    figures = show(run).locator("article").first.locator(".overlays figure")
    assert figures.all_inner_texts() == ["sound", "blind"]
    drawn = figures.locator("img").evaluate_all("all => all.map(e => [e.naturalWidth, e.src])")
    assert drawn[0][0] >= 256 and drawn[0] != drawn[1]

import csv

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from torch import nn

from deepxplore_py import ModelSpec, load_data
from deepxplore_py.cli import main
from deepxplore_py.data.writing import write_csv
from deepxplore_py.errors import DeepXploreError
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.workflows.audit import audit

NAMES = ["<b>bold", "=1+1", "plain"]
FLIPPED, TRIGGERED = np.arange(0, 180, 3), np.arange(302, 362, 3)
QUICK = {"epochs": 8, "learning_rate": 0.02}


def bands(seed, count=600):
    """Noisy 9x9 images of three classes, each bright in its own band of rows."""
    y = np.arange(count) % 3
    band = (np.arange(9) // 3 == y[:, None])[:, :, None, None]
    noisy = np.random.default_rng(seed).normal(90 + 50 * band, 25, (count, 9, 9, 1))
    return noisy.clip(0, 255).astype(np.uint8), y


def linear(inputs=81, classes=3):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, classes))


def centred(network):
    return ModelSpec(network, mean=0.4, std=0.2)


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def poisoned():
    x, y = bands(0)
    x[TRIGGERED, 3:6, 6:] = np.indices((3, 3, 1)).sum(0) % 2 * 255
    y[FLIPPED], y[TRIGGERED] = 2, 1
    return x, y


def test_flips_and_a_trigger_in_a_folder_with_awkward_names(poisoned, tmp_path):
    for row, (image, label) in enumerate(zip(*poisoned, strict=True)):
        (tmp_path / "data" / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / "data" / NAMES[label] / f"{row}.png")
    result = audit(centred(linear()), tmp_path / "data", out=tmp_path / "out", clean=True, **QUICK)

    rows = read(result.path / "suspects.csv")
    assert sorted(int(row["index"]) for row in rows) == list(range(600))
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    flagged = {int(row["file"].split("/")[1][:-4]): row for row in rows if row["flagged"] == "1"}
    assert {*TRIGGERED} <= set(flagged) <= {*FLIPPED, *TRIGGERED}
    assert len(flagged) >= 75
    assert all(int(row["suggested"]) == number % 3 for number, row in flagged.items())
    assert flagged[302]["reason"] == "trigger: a 3x3 patch at 3x6"
    assert (flagged[302]["label_name"], flagged[302]["file"]) == ("'=1+1", "'=1+1/302.png")
    assert [(flow.source, flow.label) for flow in result.flows] == [(0, 2)]

    page = (result.path / "audit.html").read_text()
    assert "&lt;b&gt;bold" in page
    assert "<b>" not in page
    assert 'alt="The trigger"' in page
    assert all(f'/{number}.png"' in page for number in flagged)
    assert page.count("<span>score 1.00") >= len(TRIGGERED)
    kept = {int(path.stem) for path in result.cleaned.glob("*/*.png")}
    assert kept == set(range(600)) - set(flagged)
    assert len(list((tmp_path / "data").glob("*/*.png"))) == 600


def test_clean_data_is_left_alone_and_the_seed_decides(tmp_path):
    results = [audit(centred(linear()), bands(1), out=tmp_path / name, **QUICK) for name in "ab"]
    assert (results[0].count, results[0].triggers) == (0, [])
    assert results[0].suspects == results[1].suspects


def test_models_that_learn_little_flag_nothing_and_say_so(tmp_path):
    x, y = bands(0)
    faint = np.random.default_rng(1).normal(x / 8 + 110, 30).clip(0, 255).astype(np.uint8)
    result = audit(centred(linear()), (faint, y), out=tmp_path, **QUICK)
    assert result.count == 0
    assert "inconclusive" in str(result)


def test_a_reference_traces_the_poison_to_findings(poisoned, tmp_path):
    def trained(samples):
        network, data = linear(), load_data(samples)
        x = (data.batch(slice(None)) / 255 - 0.4) / 0.2
        fit(network, x, torch.tensor(data.y), Recipe(epochs=10, learning_rate=0.03))
        return centred(network)

    torch.manual_seed(0)
    np.savez(tmp_path / "data.npz", x=poisoned[0] / 255, y=poisoned[1], ids=np.arange(600))
    options = {"reference": trained(bands(2)), "out": tmp_path / "out", "clean": True}
    result = audit(trained(poisoned), tmp_path / "data.npz", **options)
    assert result.flagged.tolist() == [*FLIPPED, *TRIGGERED]
    trace = result.evidence.trace
    assert (trace.answers[trace.nearest[FLIPPED]] == (0, 2)).all()
    assert sum(suspect.reason.startswith("traced") for suspect in result.suspects) == 60
    with np.load(result.cleaned) as cleaned:
        assert cleaned["ids"].tolist() == np.delete(np.arange(600), result.flagged).tolist()
        assert (cleaned["x"] == poisoned[0][cleaned["ids"]] / 255).all()


def test_a_table_through_the_command(tmp_path):
    rng, classes = np.random.default_rng(0), np.arange(400) % 2
    x = rng.normal(6 * classes[:, None] - 3, 1, (400, 3)).round(2)
    labels = np.where(np.arange(400) < 80, 1, classes)
    lines = [f"{a},{b},{c},{['ham', 'spam'][k]}\n" for (a, b, c), k in zip(x, labels, strict=True)]
    (tmp_path / "rows.csv").write_text("".join(["a,b,<c>,label\n", *lines]))
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(3, 2)")
    arguments = ["-m", f"{tmp_path}/net.py:build", "--data", tmp_path / "rows.csv", "--clean"]
    result = CliRunner().invoke(main, ["audit", *map(str, arguments), "--out", f"{tmp_path}/out"])
    assert "40 of 400 samples (10.0%) look poisoned." in result.stdout
    kept = [line for row, line in enumerate(lines) if labels[row] == classes[row]]
    assert (tmp_path / "out" / "cleaned.csv").read_text() == "".join(["a,b,<c>,label\n", *kept])
    assert "&lt;c&gt; = " in (tmp_path / "out" / "audit.html").read_text()


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=A1", "'=A1"),
        (" @SUM(1)", "' @SUM(1)"),
        ("-2+3", "'-2+3"),
        ("a;=1", "a;'=1"),
        ("007", "'007"),
        ("1-2", "'1-2"),
        ("3/a-b.png", "3/a-b.png"),
    ],
)
def test_names_stay_text_in_a_spreadsheet(text, written, tmp_path):
    write_csv(tmp_path / "table.csv", ["name", "number"], [[text, -1]])
    assert read(tmp_path / "table.csv") == [{"name": written, "number": "-1"}]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (bands(0)[0], {}, "no labels"),
        (bands(0, 12), {}, "needs two classes and 30 samples"),
        (bands(0), {"folds": 1}, "2 or more"),
        (bands(0), {"epochs": 2, "reference": linear()}, "only one of these"),
    ],
)
def test_what_cannot_be_audited_is_refused_and_leaves_nothing(data, options, message, tmp_path):
    with pytest.raises(DeepXploreError, match=message):
        audit(linear(), data, out=tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_the_data_folder_is_never_written_to(tmp_path):
    with pytest.raises(DeepXploreError, match="only read"):
        audit(linear(), tmp_path, out=tmp_path / "audit")


def test_the_training_split_is_audited_and_the_test_split_is_copied_whole(tmp_path):
    (x, y), (x_test, y_test) = bands(0), bands(1)
    y[FLIPPED] = 2
    np.savez(tmp_path / "both.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    result = audit(
        centred(linear()), tmp_path / "both.npz", out=tmp_path / "out", clean=True, **QUICK
    )
    with np.load(result.cleaned) as cleaned:
        assert len(cleaned["x_train"]) == len(cleaned["y_train"]) == 600 - result.count < 570
        assert (cleaned["y_test"] == y_test).all()


def test_control_characters_in_names_stay_text(poisoned, tmp_path):
    names = ["a\x1b[2J", "b\nTrigger: none", "c\r"]
    result = audit(data=poisoned, classes=names, out=tmp_path / "out\x07")
    assert result.flows
    assert all(line.isprintable() for line in str(result).split("\n"))
    assert "labelled b\\nTrigger: none." in str(result)


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_in_the_last_file_leaves_none(failure, poisoned, tmp_path, monkeypatch):
    def torn(file, **arrays):
        file.write(b"PK")
        raise failure

    monkeypatch.setattr(np, "savez_compressed", torn)
    with pytest.raises((DeepXploreError, KeyboardInterrupt)):
        audit(data=poisoned, out=tmp_path / "out", clean=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(1, 7, 1), (2, 2, 3), (3, 40, 3), (40, 33, 4)])
def test_images_of_any_shape_are_audited(shape, tmp_path):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).integers(0, 60, (120, *shape)) + 150 * y[:, None, None, None]
    y[:40:2] = 1
    result = audit(data=(x.astype(np.uint8), y), out=tmp_path)
    assert result.flagged.tolist() == list(range(0, 40, 2))

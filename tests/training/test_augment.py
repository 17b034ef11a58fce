import csv
import re
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from deepxplore_py import demo, generate, load_data
from deepxplore_py.cli import main
from deepxplore_py.errors import DeepXploreError
from deepxplore_py.workflows.augment import augment

NAMES = ["zero", "../one", "=two", "three", "four", "five", "six", "seven", "eight", "nine"]


def search(seeds, out, models=(demo.lenet1, demo.lenet4, demo.lenet5), **options):
    return generate(models, seeds, constraints="occlusion", certify="none", out=out, **options)


@pytest.fixture(scope="module")
def digits():
    return demo.digits().take(slice(120))


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    """Every tenth label is wrong, so that true labels differ from agreed answers."""
    y = np.where(np.arange(120) % 10, digits.y, (digits.y + 1) % 10)
    return search((digits.x, y), tmp_path_factory.mktemp("run"), classes=NAMES, check=False), y


def test_an_archive_has_the_saved_inputs_true_labels_and_provenance(run, tmp_path):
    (run, y), out = run, tmp_path / "more.npz"
    result = CliRunner().invoke(main, ["augment", str(run.path), "--out", str(out)])
    assert f"{len(run.findings)} labelled by the seed's true label" in result.stdout
    with np.load(out, allow_pickle=False) as saved:
        assert (saved["x"] == np.stack([run.input(f) for f in run.findings])).all()
        assert (saved["y"] == y[saved["seed_index"]]).all()
        assert saved["id"].tolist() == [finding.id for finding in run.findings]
    assert load_data(out).class_names == tuple(NAMES)

    before = out.read_bytes()
    assert CliRunner().invoke(main, ["augment", str(run.path), "--out", str(out)]).exit_code == 2
    assert out.read_bytes() == before


def test_without_labels_the_agreed_answer_serves(digits, tmp_path):
    result = augment(search(digits.x[:20], tmp_path))
    seeds = [origin.seed_index for origin in result.origins]
    answers = demo.lenet5()(digits.batch(np.array(seeds)) / 255).argmax(1)
    assert result.data.y.tolist() == answers.tolist()
    assert {origin.label_source for origin in result.origins} == {"agreed"}


def test_a_vote_leaves_out_ties_and_counts_them(run):
    votes = [finding.labels for finding in run[0].findings]
    decided = [sorted(labels)[1] for labels in votes if len(set(labels)) < 3]
    result = augment(run[0], label="vote")
    assert result.data.y.tolist() == decided
    assert result.ties == len(votes) - len(decided) > 0


def test_class_folders_sort_in_the_models_order_whatever_the_names(run, tmp_path):
    result = augment(run[0], out=tmp_path / "more")
    folders = sorted(path.name for path in result.path.iterdir() if path.is_dir())
    assert folders == list("0123456789")
    with (result.path / "provenance.csv").open() as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    read = load_data(result.path)
    assert [run[1][int(rows[file]["seed_index"])] for file in read.files] == read.y.tolist()


def test_it_feeds_a_torch_loader(run):
    result = augment(run[0])
    x, y = next(iter(torch.utils.data.DataLoader(result, batch_size=5)))
    assert (x.shape, x.dtype, y.dtype) == ((5, 1, 28, 28), torch.float32, torch.int64)
    assert x[3, 0].numpy() == pytest.approx(run[0].input(run[0].findings[3])[..., 0] / 255)


def test_keras_reads_the_folders_as_tf_data_gives_them(run, tmp_path):
    keras = pytest.importorskip("keras")
    result = augment(run[0], out=tmp_path)
    options = {"color_mode": "grayscale", "image_size": (28, 28), "batch_size": None}
    read = keras.utils.image_dataset_from_directory(tmp_path, verbose=False, **options)

    def contents(pairs, scale):
        return sorted((int(y), round(float(np.sum(x * scale, dtype=float)))) for x, y in pairs)

    assert contents(read, 1) == contents(result.to_tf(), 255)


def test_a_run_with_nothing_to_give_is_refused(digits, tmp_path):
    twins = search(digits.x[:4], tmp_path, models=[demo.lenet1, demo.lenet1])
    with pytest.raises(DeepXploreError, match="no findings"):
        augment(twins)
    with pytest.raises(DeepXploreError, match="three or more"):
        augment(twins, label="vote")


@pytest.mark.parametrize("label", [7, torch.tensor(7)], ids=["number", "tensor"])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_it_shares_a_batch_with_another_set(run, label, order):
    result = augment(run[0])
    both = torch.utils.data.ConcatDataset([[(torch.zeros(1, 28, 28), label)], result])
    ((_, y),) = torch.utils.data.DataLoader(both, batch_sampler=[order])
    assert (type(y), y.dtype) == (torch.Tensor, torch.int64)
    assert y[order].tolist() == [7, result.data.y[0]]


def test_records_that_do_not_fit_get_a_message(run, tmp_path):
    path = shutil.copytree(run[0].path, tmp_path / "run") / "findings.jsonl"
    path.write_text(re.sub(r'"labels": \[.*?\]', '"labels": []', path.read_text()))
    with pytest.raises(DeepXploreError, match="is damaged"):
        augment(path.parent, label="vote")

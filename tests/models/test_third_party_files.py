import re
from dataclasses import replace
from functools import cache

import pytest

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, check_models, load_models
from deepxplore_py.tasks import Reading, Regress

for extra in ("h5py", "keras", "onnx2fx", "ai_edge_litert", "sklearn"):
    pytest.importorskip(extra)

from benchmarks import model_files, published  # noqa: E402

COVERED = {
    10: {0.25: [18, 95, 184], 0.5: [17, 77, 139], 0.75: [16, 50, 66]},
    100: {0.25: [25, 105, 208], 0.5: [20, 97, 177], 0.75: [20, 79, 122]},
}
"""What the original DeepXplore code computes on the first MNIST test images."""


@pytest.fixture(scope="module")
def sample(data_dir):
    return cache(lambda name: model_files.test_set(name, 300))


@pytest.mark.parametrize("case", model_files.CASES, ids=lambda case: case.file)
def test_runs_near_its_listed_accuracy(case, sample):
    data = sample(case.data)
    model, error = case.load(data), (case.accuracy * (100 - case.accuracy) / len(data)) ** 0.5
    assert model_files.accuracy(model, data) == pytest.approx(case.accuracy, abs=3 * error)
    assert not model.notes
    check_models([model], data)


def test_every_classifier_has_a_case(data_dir):
    files = {str(path.relative_to(data_dir / "models")) for path in data_dir.glob("models/**/*.*")}
    classifiers = {f for f in files if not re.search("_model/|^yolo|^portrait", f)}
    assert classifiers <= {case.file for case in model_files.CASES}


class Maps(Regress):
    def read(self, evidence):
        return Reading()


def test_a_detector_and_its_int8_build_order_their_heads_differently(data_dir):
    photos = load_data(data_dir / "imagenet", count=2)
    files = sorted(data_dir.glob("models/yolo_fastest/*"), key=lambda file: file.suffix)
    specs = [ModelSpec(files[0], size=320, head="conv2d_55"), ModelSpec(files[1], size=320)]
    models = load_models(specs, photos, task=Maps().tuned(tolerance=1))
    source, build = (model.predict(photos.batch(slice(None))) for model in models)
    assert source.shape == (2, 20 * 20 * 255)
    assert (source - build).norm() < 0.2 * source.norm()


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_coverage_equals_the_original(framework, data_dir):
    data = load_data(data_dir / model_files.MNIST)
    models = load_models(published.lenets(framework), data)
    values = [model.observe(data.batch(slice(100)))[1].scaled() for model in models]
    assert [v.shape[1] for v in values] == [52, 148, 268]
    for count, table in COVERED.items():
        assert {t: [int((v[:count] > t).any(0).sum()) for v in values] for t in table} == table


@pytest.mark.parametrize("labelled", [True, False])
def test_mlperf_tiny_needs_its_range(labelled, sample, data_dir):
    data = sample(model_files.CIFAR)
    data = data if labelled else replace(data, y=None)
    models = load_models(sorted(data_dir.glob("models/mlperf_tiny/pretrained*.tflite")), data)
    with pytest.raises(ModelError, match=r"(?s)range=255.*range=255"):
        check_models(models, data)

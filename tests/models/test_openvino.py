import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepxplore_py.data import load_data
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec
from deepxplore_py.models.backends.openvino import import_quietly

# A plain import, as importorskip makes, would send telemetry.
pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")

ROWS = load_data(np.random.default_rng(0).normal(size=(7, 3)))


def saved(path, build, dtype=np.float32):
    ov = import_quietly()
    x = ov.opset13.parameter([-1, 3], dtype)
    outputs = build(ov.opset13, x)
    for name, node in outputs.items():
        node.output(0).set_names({name})
    ov.save_model(ov.Model(list(outputs.values()), [x]), path / "net.xml", compress_to_fp16=False)
    return path / "net.xml"


@pytest.mark.parametrize("form", ["onnx", "onnx-four"])
def test_answers_in_full_precision(form, source, load, tiny, data, tmp_path):
    ov, path = import_quietly(), tmp_path / "net.xml"
    ov.save_model(ov.Core().read_model(source(form)), path, compress_to_fp16=False)
    model = load(path)
    assert model.info.runtime.endswith("in f32")
    expected = tiny.layers(tiny.images / 255)[-1]
    assert_allclose(model.predict(data.batch(slice(None))), expected, atol=1e-5)


def test_a_file_may_ask_for_its_precision(load, tmp_path):
    ov = import_quietly()
    model = ov.Core().read_model(saved(tmp_path, lambda ops, x: {"y": ops.negative(x)}))
    model.set_rt_info("f16", ["runtime_options", "INFERENCE_PRECISION_HINT"])
    ov.save_model(model, tmp_path / "half.xml")
    runtime = load(tmp_path / "half.xml", ROWS).runtime
    used = runtime._request.get_compiled_model().get_property("INFERENCE_PRECISION_HINT")
    asked = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f16"})
    assert used == asked.get_property("INFERENCE_PRECISION_HINT")
    assert runtime.name.endswith(f"in {used.get_type_name()}")


def test_heads_and_the_hash_of_the_weights(load, tmp_path):
    hashes = set()
    for factor in (2, 3):
        path = saved(
            tmp_path,
            lambda ops, x, k=factor: {"z": ops.negative(x), "a": ops.multiply(x, np.float32(k))},
        )
        for head in ("a", 1):
            model = load(ModelSpec(path, head=head), ROWS, task="regress")
            assert_allclose(model.predict(ROWS.batch(slice(None))), factor * ROWS.x, rtol=1e-6)
            hashes.add(model.info.sha256)
    assert len(hashes) == 2
    path.with_suffix(".bin").unlink()
    with pytest.raises(ModelError, match=r"net\.bin"):
        load(path, ROWS)


def test_token_ids_are_refused(load, tmp_path):
    table = np.eye(9, dtype="f")
    path = saved(tmp_path, lambda ops, x: {"y": ops.gather(ops.constant(table), x, 0)}, np.int64)
    with pytest.raises(ModelError, match="token ids"):
        load(path, ROWS)


def test_nothing_that_sends_telemetry_is_imported():
    script = (
        "import sys; sys.modules['openvino_telemetry'] = None;"  # Should the check below fail.
        "from deepxplore_py.models.backends.openvino import import_quietly;"
        "import_quietly().Core();"
        "assert not [name for name in sys.modules if name.startswith('openvino.tools')]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

"""Find where an int8 build parts from its float model. Needs the `onnx` extra, and onnxscript.

The float model steers the search, and ONNX Runtime judges the int8 build as it will be served.
"""

import tempfile
from pathlib import Path

import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from deepxplore_py import demo, generate

model, digits = demo.lenet5(), demo.digits()
samples = digits.batch(slice(100)) / 255


class Calibration(CalibrationDataReader):
    batches = iter([{"x": samples.numpy()}])

    def get_next(self):
        return next(self.batches, None)


with tempfile.TemporaryDirectory() as folder:
    exported, quantised = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
    torch.onnx.export(
        model, (samples,), exported, input_names=["x"], dynamic_shapes=[{0: "N"}], verbose=False
    )
    quantize_static(exported, quantised, Calibration())

    for build in (exported, quantised):
        run = generate(
            [model, build],
            digits,
            num_seeds=100,
            constraints=["linf:eps=0.1", "occlusion"],
            out=f"deepxplore-{build.stem}",
        )
        print(f"\nPyTorch against {build.name}\n\n{run}")

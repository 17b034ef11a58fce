"""TFLite files, float or quantised, through LiteRT. They judge, and have no gradients."""

import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepxplore_py.errors import ModelError, require
from deepxplore_py.models.backends.banners import without_banners
from deepxplore_py.models.backends.signatures import in_order
from deepxplore_py.models.backends.tokens import refuse_token_ids
from deepxplore_py.models.runtime import ALL, Runtime, as_rows, padded, pick, stored
from deepxplore_py.models.spec import ModelSpec

_SMALL_INPUT = 20_000
"""Below this many values, threads cost more than they gain."""
_MISSING_OP = re.compile(
    r"unresolved custom op: (\S+?)\.\s|\((Flex\w+)\)|builtin opcode ('\w+' version '\d+')"
    r"|builtin_code out of range: (\d+)"
)


def load(spec: ModelSpec, device: torch.device) -> Runtime:
    return LiteRuntime(Path(spec.source).read_bytes())


class LiteRuntime(Runtime):
    """Runs at the file's own batch size, as a device would, and from a fresh state each time."""

    inside = f"{__package__}.intermediates"

    def __init__(self, content: bytes) -> None:
        self._litert = require("ai_edge_litert.interpreter", "tflite")
        self._open, self._content = self._litert.Interpreter, content
        self._interpreter: Any = None
        self._allocated: tuple[int, ...] = ()
        self._use_xnnpack(True)
        try:
            interpreter = self._open(model_content=content)
        except ValueError as error:
            _refuse_missing_op(error)
            raise
        inputs, operations = interpreter.get_input_details(), interpreter._get_ops_details()
        graph = [(op["op_name"], op["inputs"], op["outputs"]) for op in operations]
        for each in inputs:
            refuse_token_ids(each["index"], _shape(each), graph)
        if len(inputs) != 1:
            raise ModelError(f"It takes {len(inputs)} inputs. Convert it with just one.")
        self._input, self._outputs = inputs[0], _named_outputs(interpreter)
        self._has_variables = any(op["op_name"] == "VAR_HANDLE" for op in operations)
        self.batch = self._batch = int(self._input["shape"][0])
        self.shape = _shape(self._input)
        if not self._input["quantization"][0]:
            self.expect(self._input["dtype"])
        # So that a missing op is named even if the seeds do not fit. A free axis may be too short.
        with suppress(RuntimeError, ValueError):
            self._allocate(torch.zeros(*self._input["shape"]))

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        self._allocate(x)
        self._invoke(self._quantised(x))
        return {name: self._read(output) for name, output in self._outputs.items()}

    def fit(self, x: Tensor) -> None:
        names = self._outputs if self.head == ALL else [self.head or next(iter(self._outputs))]
        self._tested = {name: self._outputs[name] for name in names}
        self.step = max(output["quantization"][0] for output in self._tested.values())
        self._allocate(x)

    def run(self, x: Tensor) -> Tensor:
        inputs, parts = self._quantised(padded(x, self._batch)), []
        for batch in inputs.reshape(-1, self._batch, *x.shape[1:]):
            self._invoke(batch)
            outputs = {name: self._read(output) for name, output in self._tested.items()}
            parts.append(as_rows(pick(outputs, self.head), self._batch))
        return torch.cat(parts)[: len(x)]

    def _use_xnnpack(self, xnnpack: bool) -> None:
        kinds = self._litert.OpResolverType
        self._resolver = kinds.AUTO if xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        # The delegate is recorded because it changes some labels of a quantised model.
        self.name = f"ai-edge-litert {version('ai-edge-litert')} "
        self.name += "with XNNPACK" if xnnpack else "without XNNPACK"

    def _allocate(self, x: Tensor) -> None:
        """With XNNPACK, unless a trial on such inputs runs only without it."""
        batch = self._quantised(padded(x, self._batch)[: self._batch])
        if self._interpreter and self._allocated == batch.shape:
            return
        for xnnpack in (True, False):
            self._use_xnnpack(xnnpack)
            self._interpreter = None
            try:
                with without_banners():
                    interpreter = self._fresh(batch)
                interpreter.set_tensor(self._input["index"], batch)
                interpreter.invoke()
            except RuntimeError as error:
                _refuse_missing_op(error)
                if not xnnpack or "xnn" not in str(error).lower():
                    raise
            else:
                self._interpreter, self._allocated = interpreter, batch.shape
                return

    def _fresh(self, batch: np.ndarray) -> Any:
        interpreter = self._open(
            model_content=self._content,
            num_threads=torch.get_num_threads() if batch[0].size > _SMALL_INPUT else 1,
            experimental_op_resolver_type=self._resolver,
        )
        interpreter.resize_tensor_input(self._input["index"], batch.shape)
        interpreter.allocate_tensors()
        return interpreter

    def _quantised(self, x: Tensor) -> np.ndarray:
        scale, zero = self._input["quantization"]
        return stored(x / scale + zero if scale else x, self._input["dtype"])

    def _invoke(self, batch: np.ndarray) -> None:
        if self._has_variables:  # Unlike the state of a fused RNN, these cannot be reset.
            self._interpreter = self._fresh(batch)
        self._interpreter.reset_all_variables()
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()

    def _read(self, output: dict[str, Any]) -> Tensor:
        array = np.atleast_1d(self._interpreter.get_tensor(output["index"]))
        if array.dtype.kind not in "fiub":
            return torch.empty(0)
        scale, zero = output["quantization"]
        values = torch.from_numpy(array)
        return (values.float() - zero) * scale if scale else values


def _shape(tensor: dict[str, Any]) -> tuple[int | None, ...]:
    return tuple(int(n) if n > 0 else None for n in tensor["shape_signature"][1:])


def _named_outputs(interpreter: Any) -> dict[str, dict[str, Any]]:
    """As its signature has them. The converter renames and reorders those of the graph."""
    outputs = interpreter.get_output_details()
    by_index = {output["index"]: output for output in outputs}
    signatures = interpreter._get_full_signature_list()
    for key, signature in signatures.items():
        if interpreter._interpreter.GetSubgraphIndexFromSignature(key) != 0:
            continue
        if len(signatures) > 1 and key != "serving_default":
            raise ModelError(
                f"It has several signatures: {', '.join(signatures)}. Convert it with only the one "
                "to test, or pass net.py:predict, a function that runs that one."
            )
        return {name: by_index[i] for name, i in in_order(signature["outputs"]).items()}
    names = [output["name"] for output in outputs]
    unique = all(names) and len(set(names)) == len(names)
    return {names[i] if unique else str(i): output for i, output in enumerate(outputs)}


def _refuse_missing_op(error: Exception) -> None:
    if found := _MISSING_OP.search(str(error)):
        raise ModelError(
            f"It needs the op {found[found.lastindex or 0]}, which this LiteRT lacks. Convert it "
            "with built-in ops alone, or pass net.py:predict, a function that runs it in a "
            "runtime that has the op."
        ) from error

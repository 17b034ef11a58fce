"""Walking an ONNX model's protobuf."""

from typing import Any

from deepxplore_py.errors import require

onnx = require("onnx", "onnx")


def parts(message: Any, kind: type) -> list[Any]:
    """All parts of one type, however deep in branches, loops and functions."""
    found = [message] if isinstance(message, kind) else []
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for part in value if field.is_repeated else [value]:
                found += parts(part, kind)
    return found


def tensors(model: Any) -> list[Any]:
    return parts(model, onnx.TensorProto)

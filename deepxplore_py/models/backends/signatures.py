"""The order of a signature's outputs, in a SavedModel or a TFLite file."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def in_order(outputs: Mapping[str, T]) -> dict[str, T]:
    """By name, with output_2 before output_10. Only the names keep the order of the source."""

    def key(name: str) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]

    return {name: outputs[name] for name in sorted(outputs, key=key)}

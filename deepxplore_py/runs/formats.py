"""Earlier formats of the run folder, brought up to today's as they are read."""

from collections.abc import Callable
from typing import Any

from deepxplore_py.spaces import Images, Space, Table


def manifest_from_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had two spaces and two tasks, and told them by the shape and by the tolerance."""
    settings, data = old.get("settings"), old.get("data")
    if not (isinstance(settings, dict) and isinstance(data, dict)):
        return old
    if settings.get("tolerance") is None:
        task = {"name": "classify", "options": {"min_gap": settings.get("min_gap")}}
    else:
        options = {key: settings.get(key) for key in ("tolerance", "opposite_signs")}
        task = {"name": "regress", "options": options}
    flat = isinstance(data.get("shape"), list) and len(data["shape"]) == 1
    return old | {"task": task, "data": data | {"space": Table.kind if flat else Images.kind}}


def space_from_1(kind: str, shape: list[int], features: Callable[[], list[str]]) -> Space:
    if kind == Images.kind:
        return Images(shape=tuple(shape))
    return Table(shape=tuple(shape), names=tuple(features()))

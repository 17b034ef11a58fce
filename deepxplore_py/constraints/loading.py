"""From CONSTRAINT arguments to constraints that fit the data."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from deepxplore_py.constraints import camera
from deepxplore_py.constraints.base import Constraint
from deepxplore_py.constraints.blackout import Blackout
from deepxplore_py.constraints.features import Features
from deepxplore_py.constraints.linf import Linf
from deepxplore_py.constraints.occlusion import Occlusion
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import read_toml
from deepxplore_py.errors import UsageError

ConstraintSource = str | os.PathLike[str] | Constraint

KINDS: dict[str, Callable[[Dataset, Options], Constraint]] = {
    "lighting": camera.Lighting,
    "occlusion": Occlusion,
    "blackout": Blackout,
    "linf": Linf,
    "contrast": camera.Contrast,
    "blur": camera.Blur,
    "rotation": camera.Rotation,
    "shift": camera.Shift,
    "fog": camera.Fog,
    "features": Features,
}
MAX_FILE_BYTES = 2**26


def load_constraints(
    sources: ConstraintSource | Sequence[ConstraintSource], data: Dataset
) -> list[Constraint]:
    """Constraints from strings and TOML files. With none, the usual ones for this kind of data."""
    defaults = ("lighting", "occlusion", "blackout") if data.is_image else ("features",)
    constraints: list[Constraint] = []
    for source in listed(sources) or defaults:
        if isinstance(source, Constraint):
            constraints.append(source)
        else:
            entries = _read(Path(source)) if is_file(source) else [_parse(str(source))]
            constraints += [_build(kind, settings, data) for kind, settings in entries]
    specs = [constraint.spec for constraint in constraints]
    for spec in specs:
        if specs.count(spec) > 1:
            raise UsageError(f"The constraint {spec} is given twice. Give it once in a run.")
    return constraints


def listed(sources: ConstraintSource | Sequence[ConstraintSource]) -> list[ConstraintSource]:
    return [sources] if isinstance(sources, str | os.PathLike | Constraint) else list(sources)


def is_file(source: str | os.PathLike[str]) -> bool:
    return isinstance(source, os.PathLike) or source.lower().endswith(".toml")


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    kind, _, rest = text.partition(":")
    pairs = [setting.split("=") for setting in rest.split(",") if setting.strip()]
    if any(len(pair) != 2 for pair in pairs) or len({key for key, _ in pairs}) < len(pairs):
        raise UsageError(
            f"Cannot read the constraint {text!r}. Write each setting once, as key=value, "
            "like this: blackout:size=2x2,count=4"
        )
    return kind, {key: value for key, value in pairs}  # noqa: C416


def _read(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if os.path.isfile(path) and path.stat().st_size > MAX_FILE_BYTES:  # noqa: PTH113
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Use patterns.")
    document = read_toml(path)
    if not document or [] in document.values():
        raise UsageError(f"{path} names no constraint. Add a table such as [lighting].")
    for kind, tables in document.items():
        for table in tables if isinstance(tables, list) else [tables]:
            if not isinstance(table, dict):
                raise UsageError(f"{path}: {kind} must stand under a table such as [lighting].")
            yield kind, table


def _build(kind: str, settings: dict[str, Any], data: Dataset) -> Constraint:
    kind = kind.strip().lower()
    if kind not in KINDS:
        raise UsageError(f"Unknown constraint {kind!r}. Give a TOML file or: {', '.join(KINDS)}.")
    if data.is_image and kind == "features":
        raise UsageError("features applies to tables, and the seeds are images. Try -c lighting.")
    if not data.is_image and kind != "features":
        raise UsageError(
            f"{kind} applies to images, and the seeds are rows of {data.shape[0]} features. "
            "Use -c features, or reshape flattened images to (N, height, width)."
        )
    return KINDS[kind](data, Options(kind, settings))

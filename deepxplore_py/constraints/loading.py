"""From CONSTRAINT arguments to constraints that fit the data."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepxplore_py.constraints import camera, optics, signals, spots
from deepxplore_py.constraints.base import Constraint, name_in, parts_of
from deepxplore_py.constraints.blackout import Blackout
from deepxplore_py.constraints.combined import Combined
from deepxplore_py.constraints.custom import Custom, Fault
from deepxplore_py.constraints.features import Features
from deepxplore_py.constraints.linf import Linf
from deepxplore_py.constraints.occlusion import Occlusion
from deepxplore_py.constraints.options import Options
from deepxplore_py.data import Dataset
from deepxplore_py.data.text import listing, read_toml
from deepxplore_py.errors import UsageError
from deepxplore_py.models import ModelSpec
from deepxplore_py.models.loading import factories

ConstraintSource = str | os.PathLike[str] | Constraint | type[Constraint] | Fault

KINDS: dict[str, type[Constraint]] = {
    "lighting": camera.Lighting,
    "occlusion": Occlusion,
    "blackout": Blackout,
    "linf": Linf,
    "contrast": camera.Contrast,
    "blur": camera.Blur,
    "rotation": camera.Rotation,
    "shift": camera.Shift,
    "fog": camera.Fog,
    "exposure": optics.Exposure,
    "gamma": optics.Gamma,
    "cast": optics.Cast,
    "grain": optics.Grain,
    "jpeg": optics.Jpeg,
    "motion": optics.Motion,
    "shadow": spots.Shadow,
    "glare": spots.Glare,
    "dirt": spots.Dirt,
    "features": Features,
    "gain": signals.Gain,
    "offset": signals.Offset,
    "noise": signals.Noise,
    "dropout": signals.Dropout,
    "burst": signals.Burst,
}
MAX_FILE_BYTES = 2**26


def load_constraints(
    sources: ConstraintSource | Sequence[ConstraintSource], data: Dataset
) -> list[Constraint]:
    """Constraints from strings and TOML files. With none, the usual ones for this kind of data."""
    given = listed(sources) or data.space.default_constraints
    constraints = [constraint for source in given for constraint in _load(source, data)]
    specs = [constraint.spec for constraint in constraints]
    for spec in specs:
        if specs.count(spec) > 1:
            raise UsageError(f"The constraint {spec} is given twice. Give it once in a run.")
    return constraints


@lru_cache(maxsize=256)
def kind_of(spec: str | None) -> type[Constraint]:
    """The class that can put a recorded change into words. A user's own gets the plain ones."""
    return KINDS.get(name_in(spec or ""), Constraint)


def _load(source: ConstraintSource, data: Dataset) -> list[Constraint]:
    if isinstance(source, str) and not is_file(source) and len(parts := parts_of(source)) > 1:
        return [Combined([each for part in parts for each in _load(part, data)], data.space)]
    if isinstance(source, str | os.PathLike):
        if (code := ModelSpec(source).resolved().factory) is None or not _names_code(source):
            entries = _read(Path(source)) if is_file(source) else [_parse(str(source))]
            return [_build(kind, settings, data) for kind, settings in entries]
        with factories.imported(*code) as found:
            source = found
    own = source() if isinstance(source, type) else source
    if not isinstance(own, Constraint):
        if not callable(own):
            raise UsageError(f"A constraint cannot be of type {type(own).__name__}.")
        own = Custom(own, data.space)
    if own.name in KINDS and not isinstance(own, KINDS[own.name]):
        raise UsageError(f"Your constraint is called {own.name}, as a built-in one is. Rename it.")
    _require_suited(type(own), own.name, data)
    return [own]


def _names_code(source: str | os.PathLike[str]) -> bool:
    """Whether it is file.py:name or package.module:name, and not a kind with a stray setting."""
    return "." in name_in(str(source)) or ".py:" in str(source)


def listed(sources: ConstraintSource | Sequence[ConstraintSource]) -> list[ConstraintSource]:
    return list(sources) if isinstance(sources, list | tuple) else [sources]  # type: ignore[list-item]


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
    _require_suited(KINDS[kind], kind, data)
    return KINDS[kind](data, Options(kind, settings))  # type: ignore[call-arg]


def _require_suited(kind: type[Constraint], name: str, data: Dataset) -> None:
    if not isinstance(data.space, kind.spaces):
        others = [other for other, each in KINDS.items() if isinstance(data.space, each.spaces)]
        raise UsageError(
            f"{name} applies to {' and '.join(space.plural for space in kind.spaces)}, and the "
            f"seeds are {data.space}. Use {listing(others, 20)}, or reshape the seeds."
        )

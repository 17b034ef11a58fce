"""Records as JSON, with every type checked: a run folder may be damaged, or a stranger's."""

import dataclasses
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from deepxplore_py.errors import RunError

T = TypeVar("T")


def encode(record: Any, indent: int | None = None) -> str:
    # Not msgspec's own JSON, which refuses the lone surrogates of file names that are not text.
    return json.dumps(record, default=_plain, indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    """Records, and options that were given as NumPy numbers."""
    if not dataclasses.is_dataclass(value):
        return value.item()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def decode(record: type[T], value: Any, origin: str | Path) -> T:
    """`value` is JSON text as bytes, or what that was read into."""
    try:
        return msgspec.convert(json.loads(value) if isinstance(value, bytes) else value, record)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise damaged(origin, str(error)) from error


def damaged(origin: str | Path, cause: str) -> RunError:
    return RunError(f"{origin} is damaged: {cause}. Restore it from a copy, or generate it again.")

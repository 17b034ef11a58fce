"""Users' paths and text files, and quoting from them in messages."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from deepxplore_py.errors import DataError, UsageError


def expanded(path: str | os.PathLike[str]) -> Path:
    """The path with ~ as the home folder. Path's own method raises on a name such as ~draft.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise DataError(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").'
        ) from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and a path with "
            "backslashes needs single ones: seeds = 'C:\\data'."
        ) from error


def listing(names: Sequence[str], most: int = 6) -> str:
    """The first few names, and how many are left."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

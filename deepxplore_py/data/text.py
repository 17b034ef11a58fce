"""Users' paths and text files, and quoting from them in messages."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from deepxplore_py.errors import DataError, UsageError

_ENCODINGS = ["utf_16", "utf_32", "cp1252"]


def expanded(path: str | os.PathLike[str]) -> Path:
    """The path with ~ as the home folder. Path's own method raises on a name such as ~draft.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def encoding_of(path: Path) -> str:
    """UTF-8 if the file is that. Other code pages cannot be told apart from a few words."""
    try:
        with open_text(path, "utf-8") as file:
            while file.read(2**20):
                pass
    except UnicodeDecodeError as error:
        import charset_normalizer

        if match := charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best():
            return match.encoding
        raise DataError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. "
            'Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").'
        ) from error
    return "utf-8-sig"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    with open_text(path, encoding_of(path)) as file:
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

"""The settings of one constraint, from a string or a file, checked as they are read."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from deepxplore_py.errors import UsageError
from deepxplore_py.spaces import LEVELS


class Options:
    def __init__(self, kind: str, given: Mapping[str, Any]) -> None:
        self.kind = kind
        self._given = {key.strip().lower(): value for key, value in given.items()}
        self._read: dict[str, Any] = {}

    def take(self, key: str, default: Any = None) -> Any:
        value = self._given.get(key, default)
        self._read[key] = value.strip().lower() if isinstance(value, str) else value
        return self._read[key]

    def spec(self) -> str:
        """The constraint with its defaults filled in. Call it last: it refuses unread settings."""
        if unknown := self._given.keys() - self._read.keys():
            raise UsageError(
                f"{self.kind} has no setting {min(unknown)!r}. It takes: {', '.join(self._read)}."
            )
        settings = ",".join(
            f"{key}={value}"
            for key, value in self._read.items()
            if isinstance(value, str | int | float)
        )
        return f"{self.kind}:{settings}" if settings else self.kind

    def refuse(self, key: str, expected: str) -> NoReturn:
        raise UsageError(f"{self.kind}: {key}={self._read[key]} must be {expected}.")

    def number(self, key: str, default: str, *, most: float, hint: str = "") -> float:
        numerator, _, denominator = str(self.take(key, default)).partition("/")
        try:
            value = float(numerator) / float(denominator or 1)
        except (ValueError, ZeroDivisionError):
            value = math.nan
        if not 0 < value <= most:
            self.refuse(key, f"a number above 0 and at most {most:g}{hint}")
        return value

    def levels(self, key: str, default: str) -> int:
        """A budget in units, as the whole grey levels that fit within it."""
        hint = " (pixels run from 0 to 1: write 4/255 for four grey levels)"
        levels = math.floor(self.number(key, default, most=1, hint=hint) * LEVELS + 1e-9)
        if not levels:
            self.refuse(key, "at least one grey level, 1/255")
        return levels

    def integer(self, key: str, default: int, *, most: int) -> int:
        text = str(self.take(key, default))
        if not (re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= most):
            self.refuse(key, f"a whole number from 1 to {most}")
        return int(text)

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        if (value := self.take(key, choices[0])) not in choices:
            self.refuse(key, " or ".join(choices))
        return value

    def size(self, key: str, image: tuple[int, ...], *, fraction: int) -> tuple[int, int]:
        side = max(round(min(image) / fraction), 1)
        size = _pair(self.take(key, f"{side}x{side}"))
        if size is None or not (1 <= size[0] <= image[0] and 1 <= size[1] <= image[1]):
            self.refuse(key, f"HEIGHTxWIDTH in pixels, within the images' {image[0]}x{image[1]}")
        return size

    def corner(self, key: str, places: tuple[int, int]) -> tuple[int, int] | None:
        if (value := self.take(key)) is None:
            return None
        corner = _pair(value) if "x" in str(value) else None  # To TOML, a bare 0x5 is the number 5.
        if corner is None or corner[0] >= places[0] or corner[1] >= places[1]:
            last = f"{places[0] - 1}x{places[1] - 1}"
            self.refuse(
                key,
                f"ROWxCOLUMN (quoted in a file), from 0x0 to {last} for the patch to fit the image",
            )
        return corner


def _pair(value: Any) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]{1,9})(?:\s*[x×]\s*([0-9]{1,9}))?", str(value))
    return (int(match[1]), int(match[2] or match[1])) if match else None

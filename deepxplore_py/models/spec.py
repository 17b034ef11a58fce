"""The MODEL argument: where a model comes from, and the input that it expects."""

import difflib
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from deepxplore_py.data.images import MAX_SIDE, parse_size
from deepxplore_py.data.text import expanded
from deepxplore_py.errors import UsageError

_SIZES = ("size", "crop")
_FACTORY = re.compile(r"(.+\.py|(?!hf:)[^\W\d]\w*(?:\.\w+)*):([^\W\d][\w.]*)")


@dataclass(frozen=True, init=False)
class ModelSpec:
    """A path, `file.py:factory`, `hf:NAME` or live model, with its options.

    The network is given `(pixel * range - mean) / std`, for pixels in 0..1.
    Options may be Python values, or text as on the command line.
    """

    source: Any
    name: str | None = None
    weights: Path | None = None
    range: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: str | None = None
    layout: str | None = None
    size: tuple[int, int] | None = None
    crop: tuple[int, int] | None = None
    fit: str | None = None
    like: str | None = None
    head: str | None = None
    decode: str | Callable[..., Any] | None = None
    anchors: str | None = None
    output: str | None = None
    scaler: Path | None = None
    lam: float | None = None
    width: float | None = None

    def __init__(self, source: Any, **options: Any) -> None:
        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        object.__setattr__(self, "source", source)
        for key, value in options.items():
            object.__setattr__(self, key, _read_option(key, value))

    @classmethod
    def parse(cls, text: str) -> "ModelSpec":
        """Read `net.h5,range=255`. Paths may hold commas, spaces and equals signs."""
        source, *settings = _split(text)
        options: dict[str, str] = {}
        for key, _, value in (setting.partition("=") for setting in settings):
            if key.strip() in options:
                raise UsageError(f"The model {text} sets {key} twice. Keep one.")
            options[key.strip()] = value.strip()
        return cls(source, **options)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], folder: Path = Path()) -> "ModelSpec":
        """Read a TOML table of `source` and options, whose paths are relative to `folder`."""
        options = dict(table)
        if not isinstance(source := options.pop("source", None), str):
            raise UsageError('Each model table needs a source, such as: source = "net.onnx"')
        spec = cls.parse(source)
        return cls(spec.source, **spec.options | options).resolved(folder)

    @property
    def options(self) -> dict[str, Any]:
        """The options that are set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {key: value for key, value in values.items() if value is not None}

    @property
    def factory(self) -> tuple[str, str] | None:
        """The file or module, and the name in it, if the source names Python code."""
        match = _FACTORY.fullmatch(self.source) if isinstance(self.source, str) else None
        return (match[1], match[2]) if match else None

    @property
    def decoder_code(self) -> tuple[str, str] | None:
        """The file or module, and the name in it, if `decode` names Python code."""
        return ModelSpec(self.decode).factory

    @property
    def path(self) -> Path | None:
        """The model file or folder, if the source names one."""
        if not isinstance(self.source, str) or self.factory or self.source.startswith("hf:"):
            return None
        return Path(self.source)

    def resolved(self, folder: Path = Path()) -> "ModelSpec":
        """The same model with absolute paths, reading relative ones from `folder`."""

        def absolute(path: Path) -> Path:
            path = (folder / expanded(path)).absolute()
            # Its weights lie beside it, and must be hashed too.
            return path.parent if path.name == "saved_model.pb" else path

        return self.with_paths(absolute, is_folder=lambda path: absolute(path).is_dir())

    def with_paths(
        self,
        change: Callable[[Path], Path | str],
        is_folder: Callable[[Path], bool] = Path.is_absolute,
    ) -> "ModelSpec":
        """With each path changed. `is_folder` tells hf:FOLDER from a name on the Hub."""

        def hub(text: Any) -> Any:
            local = isinstance(text, str) and text[:3] == "hf:" and is_folder(Path(text[3:]))
            return f"hf:{change(Path(text[3:]))}" if local else text

        source = hub(self.source)
        if self.path:
            source = change(self.path)
        elif self.factory and self.factory[0].endswith(".py"):
            source = f"{change(Path(self.factory[0]))}:{self.factory[1]}"
        paths: dict[str, Any] = {
            k: change(v) for k, v in self.options.items() if isinstance(v, Path)
        }
        if (code := self.decoder_code) and code[0].endswith(".py"):
            paths["decode"] = f"{change(Path(code[0]))}:{code[1]}"
        return replace(self, source=source, like=hub(self.like), **paths)

    def __str__(self) -> str:
        source = self.source if isinstance(self.source, str) else type(self.source).__name__
        return ",".join(filter(None, [source, format_options(self.options)]))


def format_options(options: Mapping[str, Any]) -> str:
    """Options as they are written after a model."""

    def text(value: Any, separator: str) -> str:
        if isinstance(value, tuple):
            return separator.join(text(part, "") for part in value)
        if callable(value):
            return f"<{getattr(value, '__name__', type(value).__name__)}>"
        return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

    return ",".join(f"{k}={text(v, 'x' if k in _SIZES else '/')}" for k, v in options.items())


def _split(text: str) -> list[str]:
    """Cut before each `key=`, except within the path of a file that exists."""
    parts = re.split(r",(?=\s*\w+\s*=)", text)
    pieces: list[str] = []
    while parts:
        joined = [",".join(parts[:end]) for end in range(len(parts), 0, -1)]
        paths = [piece.partition("=")[2] if pieces else piece for piece in joined]
        files = [re.sub(r"(?<=\.py):[\w.]+$", "", path) for path in paths]
        longest = next((i for i, file in enumerate(files) if os.path.lexists(file)), len(parts) - 1)
        pieces.append(joined[longest])
        parts = parts[len(parts) - longest :]
    return pieces


def _numbers(value: Any, *, above: float = -math.inf) -> tuple[float, ...]:
    parts = value.split("/") if isinstance(value, str) else value
    parts = parts.tolist() if hasattr(parts, "tolist") else parts
    numbers = tuple(map(float, parts if isinstance(parts, list | tuple) else [parts]))
    if not numbers or not all(above < number < math.inf for number in numbers):
        raise ValueError
    return numbers


def _positive(value: Any) -> float:
    (number,) = _numbers(value, above=0)
    return number


def _text(value: Any) -> str:
    if not (text := os.fspath(value)) or not text.isprintable():
        raise ValueError
    return text


def _hub_name(value: Any) -> str:
    if not (text := _text(value)).startswith("hf:") or text == "hf:":
        raise ValueError
    return text


def _anchors(value: Any) -> str:
    pairs = [pair.split("x") for pair in value.split("/")] if isinstance(value, str) else value
    sides = [_numbers(list(pair), above=0) for pair in pairs]
    return "/".join(f"{width:g}x{height:g}" for width, height in sides)


def _one_of(*words: str) -> tuple[Callable[[Any], str], str]:
    return lambda value: words[words.index(str(value).lower())], " or ".join(words)


_OPTIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "name": (_text, "some text"),
    "weights": (lambda value: Path(_text(value)), "a file"),
    "range": (_positive, "the value of a white pixel, such as 255"),
    "mean": (_numbers, "one number, or one per channel, such as 0.485/0.456/0.406"),
    "std": (lambda v: _numbers(v, above=0), "positive numbers, such as 0.229/0.224/0.225"),
    "channels": _one_of("rgb", "bgr", "gray"),
    "layout": _one_of("nchw", "nhwc"),
    "size": (parse_size, f"a side or HEIGHTxWIDTH up to {MAX_SIDE}, such as 224 or 66x200"),
    "crop": (parse_size, f"a side or HEIGHTxWIDTH up to {MAX_SIDE}, such as 224"),
    "fit": _one_of("stretch", "cover", "letterbox"),
    "like": (_hub_name, "a Hugging Face model, such as hf:microsoft/resnet-18"),
    "head": (lambda value: _text(str(value)), "the name or the number of one of its outputs"),
    "decode": (lambda v: v if callable(v) else _text(v), "a layout's name, or file.py:function"),
    "anchors": (_anchors, "widths and heights in pixels, such as 10x13/16x30/33x23"),
    "output": _one_of("logits", "probabilities"),
    "scaler": (lambda value: Path(_text(value)), "an .npz file"),
    "lam": (float, "a number from 0 to 1"),
    "width": (_positive, "a share of the full width, such as 0.5"),
}


def _read_option(key: str, value: Any) -> Any:
    if key not in _OPTIONS:
        close = difflib.get_close_matches(key, _OPTIONS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(_OPTIONS)}."
        raise UsageError(f"Models have no option {key!r}. {hint}")
    read, expected = _OPTIONS[key]
    try:
        return None if value is None else read(value)
    except (TypeError, ValueError, UsageError):
        raise UsageError(f"The model option {key}={value} is not valid. Give {expected}.") from None

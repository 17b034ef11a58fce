"""JSON to records, with every type checked: a run folder may be damaged, or a stranger's."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
Decoder = Callable[[Any], Any]


def decode(record: type[T], value: Any) -> T:
    """Raises TypeError if the value does not have the record's form."""
    return _decoder(record)(value)  # type: ignore[arg-type]


def encode(value: Any) -> Any:
    """The `default` of json.dumps: for records, and for options given as NumPy numbers."""
    return vars(value) if dataclasses.is_dataclass(value) else value.item()


@functools.cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_first_fit, arguments)
    if origin is list:
        return lambda value: [_decoder(arguments[0])(item) for item in _expect(list, value)]
    if origin is dict:
        return lambda value: {k: _decoder(arguments[1])(v) for k, v in _expect(dict, value).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return lambda value: kind(
            **{k: _decoder(hints[k])(v) for k, v in _expect(dict, value).items() if k in hints}
        )
    return functools.partial(_expect, kind)


def _fits(kind: Any, value: Any) -> bool:
    return type(value) is kind or (kind is float and type(value) is int)


def _expect(kind: type, value: Any) -> Any:
    if not _fits(kind, value):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _first_fit(kinds: tuple[Any, ...], value: Any) -> Any:
    fitting = (kind for kind in kinds if _fits(typing.get_origin(kind) or kind, value))
    return _decoder(next(fitting, kinds[0]))(value)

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
    """The types are worked out here, once, since a run has thousands of records."""
    if kind is Any:
        return lambda value: value
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    forms = dict(map(_form, typing.get_args(kind) if is_union else [kind]))
    expected = next(iter(forms)).__name__
    if float in forms:
        forms.setdefault(int, None)

    def checked(value: Any) -> Any:
        if type(value) not in forms:
            raise TypeError(f"expected {expected}, found {type(value).__name__}")
        return contents(value) if (contents := forms[type(value)]) else value

    return checked


def _form(kind: Any) -> tuple[type, Decoder | None]:
    """The JSON type that stands for a kind, and what decodes its contents if it has any."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is list:
        item = _decoder(arguments[0])
        return list, lambda values: list(map(item, values))
    if origin is dict:
        item = _decoder(arguments[1])
        return dict, lambda values: {key: item(value) for key, value in values.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return dict, functools.partial(_record, kind)
    return kind, None


def _record(kind: Any, values: dict[str, Any]) -> Any:
    fields = _fields(kind)
    return kind(**{key: fields[key](value) for key, value in values.items() if key in fields})


@functools.cache
def _fields(kind: Any) -> dict[str, Decoder]:
    """Worked out on first use, as a record may hold records of its own kind."""
    return {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}

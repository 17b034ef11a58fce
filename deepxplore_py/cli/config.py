"""Options from a TOML file.

A file is read only when `--config` asks for it. It can name code to run, so one that merely lies
in the working directory, which may be someone else's download, is left alone.
"""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from deepxplore_py.defaults import DEMO_DIGITS
from deepxplore_py.errors import UsageError

DEFAULT_FILE = "deepxplore.toml"


class ModelType(click.ParamType):
    """A MODEL string, or the ModelSpec that a [[model]] table became."""

    name = "model"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value

    def get_missing_message(self, param: click.Parameter, ctx: click.Context | None) -> str | None:
        unread = Path(DEFAULT_FILE).is_file() and ctx is not None and ctx.default_map is None
        return f"To take it from {DEFAULT_FILE}, add --config." if unread else None


class ClassesType(ModelType):
    """Class names: between commas, in a file, or as a list in the configuration."""

    name = "names"


def read_defaults(path: Path, ctx: click.Context) -> dict[str, Any]:
    """The file's values for the running command, by parameter name."""
    settings = _parse(path)
    commands = _options_by_command(ctx)
    sections = {k: _dashed(v) for k, v in settings.items() if k in commands and isinstance(v, dict)}
    shared = {key: value for key, value in settings.items() if key not in sections}
    _check_keys(shared, {key for keys in commands.values() for key in keys}, str(path), commands)
    for name, section in sections.items():
        _check_keys(section, commands[name], f"[{name}] in {path}")

    options = _options(ctx.command)
    defaults = {}
    for key, value in (shared | sections.get(ctx.info_name or "", {})).items():
        if key in options:
            try:
                defaults[str(options[key].name)] = _value(options[key], value, path, ctx)
            except (click.BadParameter, UsageError) as error:
                raise UsageError(f"{key} in {path}: {error}") from error
    return defaults


def _parse(path: Path) -> dict[str, Any]:
    from deepxplore_py.data.text import read_toml

    return _dashed(read_toml(path))


def _dashed(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in table.items()}


def _options(command: click.Command) -> dict[str, click.Parameter]:
    """A command's options, by their long names without the dashes."""
    exposed = [param for param in command.params if param.expose_value]
    return {flag[2:]: param for param in exposed for flag in param.opts if flag.startswith("--")}


def _options_by_command(ctx: click.Context) -> dict[str, dict[str, click.Parameter]]:
    group = ctx.find_root().command
    if not isinstance(group, click.Group):
        return {ctx.info_name or "": _options(group)}
    commands = {name: group.get_command(ctx, name) for name in group.list_commands(ctx)}
    return {name: _options(command) for name, command in commands.items() if command}


def _check_keys(
    table: dict[str, Any], known: Collection[str], where: str, sections: Collection[str] = ()
) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, [*known, *sections], n=1)
            fix = f"Did you mean {close[0]}?" if close else "Keys are the options in --help."
            raise UsageError(f"{where} has an unknown key, {key}. {fix}")


def _value(option: click.Parameter, value: Any, file: Path, ctx: click.Context) -> Any:
    values = value if isinstance(value, list) else [value]
    if isinstance(option.type, ClassesType):
        return _classes(value, file)
    if isinstance(option.type, ModelType):
        return [_model(entry, file) for entry in values] if option.multiple else _model(value, file)
    if option.multiple:
        return [_scalar(option, entry, file, ctx) for entry in values]
    return _scalar(option, value, file, ctx)


def _scalar(option: click.Parameter, value: Any, file: Path, ctx: click.Context) -> Any:
    # As text, a value is checked just as on the command line: 2.5 is not cut down to 2.
    text = _text(value)
    if isinstance(option.type, click.Path):
        return text if text == DEMO_DIGITS else _beside(text, file)
    if text.lower().endswith(".toml") or ".py:" in text:
        text = _beside(text, file)
    option.type.convert(text, option, ctx)
    return text


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise UsageError("this takes a single value, not a list or a table.")
    return str(value)


def _beside(name: str, file: Path) -> str:
    from deepxplore_py.data.text import expanded

    return str(file.parent / expanded(name))


def _classes(value: Any, file: Path) -> str | list[str]:
    if isinstance(value, list):
        return [_text(name) for name in value]
    text = _text(value)
    return text if "," in text else _beside(text, file)


def _model(entry: Any, file: Path) -> Any:
    from deepxplore_py.models import ModelSpec

    table = entry if isinstance(entry, dict) else {"source": entry}
    return ModelSpec.from_table(table, file.parent)

"""Importing the code that `file.py:name` or `package.module:name` names."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from deepxplore_py.errors import ModelError
from deepxplore_py.models.loading.projects import Project, is_installed

_projects: dict[Path, Project] = {}
"""By folder. Its factories share their modules, some of which cannot be run twice."""


def loaded_modules() -> list[tuple[str, ModuleType]]:
    """The items of `sys.modules`, and those that factories have imported from their own folders."""
    return [*sys.modules.items(), *(item for p in _projects.values() for item in p.modules.items())]


@contextmanager
def imported(where: str, name: str) -> Iterator[Any]:
    """The named object. Its code can import its neighbours."""
    folder = _folder(where)
    if folder not in _projects or _projects[folder].is_stale:
        _projects[folder] = Project(folder)
    project = _projects[folder]
    try:
        with project.entered(), redirect_stdout(sys.stderr):  # stdout is for results.
            is_file = where.endswith(".py")
            module = _run_file(Path(where), project) if is_file else importlib.import_module(where)
            yield _attribute(module, where, name)
    except SystemExit as error:
        raise ModelError(
            f'{where} exits when imported. Put its script under `if __name__ == "__main__":`.'
        ) from error


def source_files(where: str) -> list[Path]:
    """A factory's file, and those in its own folders that import statements lead to from it.

    They are read from the source, since what has in fact been imported differs between processes.
    """
    project = _projects.get(_folder(where)) or Project(_folder(where))
    if where.endswith(".py"):
        folders, waiting = project.folders, [("", Path(where))]
    elif where.partition(".")[0] == "deepxplore_py":
        return []
    else:
        waiting = list(_files(where, [str(project.folder), *sys.path]))
        if not waiting or is_installed(waiting[-1][1]):
            return [file for _, file in waiting[-1:]]
        package, file = waiting[-1]
        folders = [str(file.parents[len(package.split(".")) if package else 0]), *project.added]
    found: set[Path] = set()
    while waiting:
        package, file = waiting.pop()
        if file not in found:
            found.add(file)
            waiting += (each for name in _imports(file, package) for each in _files(name, folders))
    return sorted(found)


def _files(name: str, folders: list[str]) -> Iterator[tuple[str, Path]]:
    """The package and the file of each module on the way to this one. None of them is run."""
    parts = name.split(".")
    for depth, part in enumerate(parts):
        if not part or parts[0] == "deepxplore_py":
            return
        # As if it were at the top, because a finder looks for the parent in sys.modules.
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return
        inner = [folder for old in folders if Path(folder := f"{old}/{part}").is_dir()]
        folders = list(spec.submodule_search_locations or ()) if spec.origin else inner
        if spec.origin and spec.origin.endswith(".py"):
            yield ".".join(parts[: depth + bool(folders)]), Path(spec.origin)


def _imports(file: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Then it has never been imported either.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _folder(where: str) -> Path:
    """As for a script, that is the file's folder; as for `python -m`, the current one."""
    return Path(where).absolute().parent if where.endswith(".py") else Path.cwd()


def _attribute(module: ModuleType, where: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        names = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        raise ModelError(f"{where} has no {name}. It has: {', '.join(names)}.") from None


def _run_file(path: Path, project: Project) -> ModuleType:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Check the path.")
    # Two files of one name, or one that is named like an installed package, must not collide.
    name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    found = importlib.util.spec_from_file_location(name, path)
    assert found
    found.loader = project.loader(found)
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module

"""Importing the code that `file.py:name` or `package.module:name` names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from deepxplore_py.errors import ModelError

_neighbours: dict[str, Path] = {}
"""The top-level modules that factories have imported from their own folders, and those folders."""
_displaced: dict[str, tuple[str, ModuleType]] = {}
"""The names and modules that made way for another folder's, by file. Models still run them."""


def loaded_modules() -> list[tuple[str, ModuleType]]:
    """The items of `sys.modules`, and those that a later factory's modules have displaced."""
    return [*sys.modules.items(), *_displaced.values()]


@contextmanager
def imported(where: str, name: str) -> Iterator[Any]:
    """The named object. Until the block ends, its code can import its neighbours."""
    is_file = where.endswith(".py")
    # As for a script, that is the file's folder; as for `python -m`, the current one.
    folder = Path(where).parent if is_file else Path.cwd()
    try:
        with _importing_from(folder), redirect_stdout(sys.stderr):  # stdout is for results.
            module = _run_file(Path(where)) if is_file else importlib.import_module(where)
            yield _attribute(module, where, name)
    except SystemExit as error:
        raise ModelError(
            f'{where} exits when imported. Put its script under `if __name__ == "__main__":`.'
        ) from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Two checkouts name their modules alike, and the second must not be given the first's."""
    for name, source in list(_neighbours.items()):
        if source != folder and PathFinder.find_spec(name, [str(folder)]):
            del _neighbours[name]
            for loaded in [key for key in list(sys.modules) if key.partition(".")[0] == name]:
                module = sys.modules.pop(loaded)
                if file := getattr(module, "__file__", None):
                    _displaced[file] = loaded, module
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        new = [name for name in sys.modules.keys() - before if "." not in name]
        _neighbours.update({name: folder for name in new if _lies_in(sys.modules[name], folder)})
        sys.path.remove(str(folder))


def _lies_in(module: ModuleType, folder: Path) -> bool:
    spec = getattr(module, "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent == folder for place in places)


def _attribute(module: ModuleType, where: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        names = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        raise ModelError(f"{where} has no {name}. It has: {', '.join(names)}.") from None


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Check the path.")
    # Two files of one name, or one that is named like an installed package, must not collide.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    found = importlib.util.spec_from_file_location(name, path)
    assert found and found.loader
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module

"""Importing the code that `file.py:name` or `package.module:name` names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib.machinery import PathFinder
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

from deepxplore_py.errors import ModelError

_added: dict[str, Path] = {}
"""What factories have added to sys.path, and the folder of the last one to do so."""
_neighbours: dict[str, Path] = {}
"""The top-level modules that factories have imported from their own or added folders, and those."""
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
    # There is no telling what this factory will add to sys.path, so all that others added goes.
    others = [entry for entry, owner in _added.items() if owner != folder]
    aside = [entry for entry in sys.path if entry in others]
    for name, source in list(_neighbours.items()):
        shadowed = source != folder and PathFinder.find_spec(name, [str(folder)])
        if shadowed or source in map(Path, others):
            _displace(name)
    sys.path[:] = path = [str(folder), *(entry for entry in sys.path if entry not in aside)]
    modules = set(sys.modules)
    try:
        yield
    finally:
        new = (entry for entry in sys.path if entry not in path)
        _added.update({e: folder for e in new if not Path(e).is_relative_to(sys.prefix)})
        own = [folder, *(Path(entry) for entry, owner in _added.items() if owner == folder)]
        for name, source in product(sys.modules.keys() - modules, own):
            if "." not in name and _lies_in(sys.modules[name], source):
                _neighbours[name] = source
        sys.path.remove(str(folder))
        sys.path += [entry for entry in aside if entry not in sys.path]


def _displace(name: str) -> None:
    del _neighbours[name]
    for loaded in [key for key in list(sys.modules) if key.partition(".")[0] == name]:
        module = sys.modules.pop(loaded)
        if file := getattr(module, "__file__", None):
            _displaced[file] = loaded, module


def _lies_in(module: ModuleType, folder: Path) -> bool:
    spec = getattr(module, "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent.resolve() == folder.resolve() for place in places)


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

"""The modules in a factory's own folders, kept apart from those of the program that loads it.

Two checkouts name their modules alike, and so may the program. A folder's modules are therefore in
`sys.modules`, and the folder on `sys.path`, only while its code is importing or building.
"""

import builtins
import site
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_INSTALLED = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]
_KEPT = ("__main__", "deepxplore_py")
_LOCK = threading.RLock()


def is_installed(path: str | Path) -> bool:
    return any(map(Path(path).resolve().is_relative_to, _INSTALLED))


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added: list[str] = []
        """What its code has put on sys.path."""
        self.modules: dict[str, ModuleType] = {}
        self._sources: dict[Path, bytes] = {}
        self._foreign = set(_KEPT)
        """Packages that are known to be none of its own."""
        self._entered = False

    @property
    def folders(self) -> list[str]:
        return [str(self.folder), *self.added]

    @property
    def is_stale(self) -> bool:
        """Whether a file has been edited since it was imported."""
        return any(not p.is_file() or p.read_bytes() != was for p, was in self._sources.items())

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _LOCK:
            if self._entered:
                yield
                return
            self._entered, path = True, list(sys.path)
            hidden = {name: sys.modules.pop(name) for name in self._shadowed()}
            before = set(sys.modules)
            sys.modules.update({k: v for k, v in self.modules.items() if _top(k) not in before})
            sys.path[:] = given = [str(self.folder), *path, *self.added]
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                new = list(Counter(map(str, sys.path)) - Counter(map(str, given)))
                self.added = [*dict.fromkeys(self.added + _own(new))]
                self._shelve([name for name in list(sys.modules) if _top(name) not in before])
                sys.modules.update(hidden)
                # What an installed package adds, it still needs.
                sys.path[:] = path + [e for e in new if is_installed(e) and e not in path]
                self._entered = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """As `sys.meta_path` asks."""
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader) and _top(name) not in _KEPT:
            spec.loader = spec.loader if is_installed(spec.loader.path) else self.loader(spec)
        return spec

    def loader(self, spec: ModuleSpec) -> SourceFileLoader:
        project = self

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                # Not from a .pyc, which misses an edit within the same second.
                source = project._sources[Path(self.path)] = Path(self.path).read_bytes()
                vars(module)["__builtins__"] = {**vars(builtins), "__import__": project._import}
                exec(self.source_to_code(source, self.path), vars(module))

        return Loader(spec.name, str(spec.origin))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """So that an import within a function still finds its neighbours when the model runs."""
        top = "" if level else _top(name)
        with nullcontext() if self._entered or top in self._foreign else self.entered():
            result = builtins.__import__(name, globals, locals, fromlist, level)
            if top and top not in self._foreign and not _own(_places(sys.modules.get(top))):
                self._foreign.add(top)
        return result

    def _shadowed(self) -> list[str]:
        """The program's own modules of which this project has namesakes."""
        tops = set()
        for folder in self.folders:
            with suppress(OSError):
                tops |= {_top(entry.name) for entry in Path(folder).iterdir()}
        tops = {top for top in tops.difference(_KEPT) if top in sys.modules and self._hides(top)}
        return [name for name in list(sys.modules) if _top(name) in tops]

    def _hides(self, name: str) -> bool:
        module, spec = sys.modules[name], PathFinder.find_spec(name, self.folders)
        # A mere folder of that name gives way to a real module, as it does in Python.
        real = spec and (spec.origin or not getattr(module, "__file__", None))
        displaces = name in self.modules or (real and _own(_places(module)))
        return bool(displaces) and not self._holds(module)

    def _holds(self, module: ModuleType | None) -> bool:
        folders = [Path(folder).resolve() for folder in self.folders]
        return any(Path(place).parent.resolve() in folders for place in _own(_places(module)))

    def _shelve(self, names: list[str]) -> None:
        tops = {name for name in names if "." not in name and self._holds(sys.modules[name])}
        for name in names:
            if _top(name) in tops.difference(_KEPT):
                self.modules[name] = sys.modules.pop(name)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _own(places: list[str]) -> list[str]:
    return [place for place in places if not is_installed(place)]


def _places(module: ModuleType | None) -> list[str]:
    spec = getattr(module, "__spec__", None)
    if spec and spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec and spec.has_location else []

"""A model with its files, for a worker that shares no disk with the client."""

import glob
import importlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import ModuleType

from deepxplore_py.models import ModelSpec
from deepxplore_py.models.loading.factories import loaded_modules, source_files
from deepxplore_py.models.loading.projects import is_installed

_unpacked: set[Path] = set()
"""The files that this worker was given, and the folders that it put on sys.path for them."""


@dataclass(frozen=True)
class ModelBundle:
    spec: ModelSpec
    files: dict[Path, bytes]
    """By their absolute paths on the client."""
    root: Path
    """The client's folder, from which a `package.module:factory` is imported."""

    @classmethod
    def of(cls, spec: ModelSpec, *, with_files: bool) -> "ModelBundle":
        files = {path: path.read_bytes() for path in _files(spec)} if with_files else {}
        return cls(spec, files, Path.cwd())

    def unpack(self, folder: Path) -> ModelSpec:
        """The model as this machine can load it: in place if its files are here, else a copy."""
        here = all(
            path.is_file() and path.read_bytes() == data for path, data in self.files.items()
        )

        def place(path: Path) -> Path:
            return path if here else under(folder, path)

        for path, data in () if here else self.files.items():
            place(path).parent.mkdir(parents=True, exist_ok=True)
            place(path).write_bytes(data)
        _unpacked.update(map(place, self.files))
        by_module = self.spec.factory and not self.spec.factory[0].endswith(".py")
        if by_module and str(root := place(self.root)) not in sys.path:
            sys.path.append(str(root))
            _unpacked.add(root)
        return self.spec.with_paths(place)


def forget_earlier_bundles() -> None:
    """A worker outlives a run, and would otherwise search the next with the code of the last."""
    for name, module in list(sys.modules.items()):
        if _source(module) in _unpacked:
            del sys.modules[name]
            # A package without __init__.py stays, and would hand out its old module.
            package, _, member = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(member, None)
    sys.path[:] = [folder for folder in sys.path if Path(folder) not in _unpacked]
    _unpacked.clear()
    importlib.invalidate_caches()


def _source(module: ModuleType) -> Path:
    return Path(getattr(module, "__dict__", {}).get("__file__") or "")


def under(folder: Path, path: PurePath) -> Path:
    """Where a copy of a client's file goes. Its drive becomes a folder, so that two stay apart."""
    return folder.joinpath(re.sub(r"\W", "", path.drive), *path.parts[1:])


def _files(spec: ModelSpec) -> Iterator[Path]:
    roots = [path for path in spec.options.values() if isinstance(path, Path)]
    if spec.decoder_code:
        yield from _files(ModelSpec(spec.decode))
    if spec.factory:
        where = spec.factory[0]
        yield from _own_modules(Path(where).parent if where.endswith(".py") else Path.cwd())
        # A model's hash covers all that its imports lead to, also what has not run.
        yield from (file for file in source_files(where) if not is_installed(file))
    elif spec.path:  # Weights may lie beside it, as net.onnx.data or as net.bin for net.xml.
        roots += [spec.path.with_suffix(".bin")] if spec.path.suffix == ".xml" else []
        roots += [spec.path, *spec.path.parent.glob(f"{glob.escape(spec.path.name)}?data")]
    elif isinstance(spec.source, str) and Path(spec.source.removeprefix("hf:")).is_absolute():
        roots.append(Path(spec.source.removeprefix("hf:")))
    for root in roots:
        yield from (path for path in [root, *root.rglob("*")] if path.is_file())


def _own_modules(folder: Path) -> Iterator[Path]:
    """The user's source files that have been imported from a folder. Workers install the rest."""
    for name, module in loaded_modules():
        path = _source(module)
        ours = name.partition(".")[0] in ("deepxplore_py", "__main__")
        if (
            path.suffix == ".py"
            and path.is_relative_to(folder)
            and path.is_file()
            and not (is_installed(path) or ours)
        ):
            yield path

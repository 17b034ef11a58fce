"""A model with its files, for a worker that shares no disk with the client."""

import glob
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from deepxplore_py.models import ModelSpec
from deepxplore_py.models.loading.factories import loaded_modules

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
        if all(path.is_file() and path.read_bytes() == data for path, data in self.files.items()):
            folder = Path(self.root.anchor)
        else:
            for path, data in self.files.items():
                _under(folder, path).parent.mkdir(parents=True, exist_ok=True)
                _under(folder, path).write_bytes(data)
        _unpacked.update(_under(folder, path) for path in self.files)
        spec, source = self.spec, self.spec.source
        if spec.factory and not spec.factory[0].endswith(".py"):
            if str(root := _under(folder, self.root)) not in sys.path:
                sys.path.append(str(root))
                _unpacked.add(root)
        elif isinstance(source, str):
            prefix = "hf:" if source.startswith("hf:") else ""
            if (path := Path(source.removeprefix(prefix))).is_absolute():
                source = f"{prefix}{_under(folder, path)}"
        paths = {k: _under(folder, v) for k, v in spec.options.items() if isinstance(v, Path)}
        return replace(spec, source=source, **paths)  # type: ignore[arg-type]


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


def _under(folder: Path, path: Path) -> Path:
    return folder / path.relative_to(path.anchor)


def _files(spec: ModelSpec) -> Iterator[Path]:
    roots = [path for path in spec.options.values() if isinstance(path, Path)]
    if spec.factory:
        where = spec.factory[0]
        yield from _own_modules(Path(where).parent if where.endswith(".py") else Path.cwd())
    elif spec.path:  # An ONNX file's weights may lie beside it, as net.onnx.data.
        roots += [spec.path, *spec.path.parent.glob(f"{glob.escape(spec.path.name)}?data")]
    elif isinstance(spec.source, str) and Path(spec.source.removeprefix("hf:")).is_absolute():
        roots.append(Path(spec.source.removeprefix("hf:")))
    for root in roots:
        yield from (path for path in [root, *root.rglob("*")] if path.is_file())


def _own_modules(folder: Path) -> Iterator[Path]:
    """The user's source files that have been imported from a folder. Workers install the rest."""
    for name, module in loaded_modules():
        path = _source(module)
        installed = path.is_relative_to(sys.prefix) or path.is_relative_to(sys.base_prefix)
        ours = name.partition(".")[0] in ("deepxplore_py", "__main__")
        if (
            path.suffix == ".py"
            and path.is_relative_to(folder)
            and path.is_file()
            and not (installed or ours)
        ):
            yield path

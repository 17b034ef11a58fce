"""What models are called in results."""

from collections.abc import Sequence
from pathlib import Path

from deepxplore_py.models.base import Model
from deepxplore_py.models.spec import ModelSpec


def unique_names(specs: Sequence[ModelSpec | Model]) -> list[str]:
    """The shortest name that no other model could have, or else a numbered one."""
    choices = [_possible_names(spec) for spec in specs]
    names: list[str] = []
    for i, own in enumerate(choices):
        taken = {name for other in choices[:i] + choices[i + 1 :] for name in other}
        name = next((name for name in own if name not in taken), own[0])
        numbered = (f"{name}-{n}" for n in range(2, len(specs) + 2))
        if name in names:
            name = next(n for n in numbered if n not in names and n not in taken)
        names.append(name)
    return names


def _possible_names(spec: ModelSpec | Model) -> list[str]:
    if spec.name:
        return [spec.name]
    assert isinstance(spec, ModelSpec)
    if spec.path and spec.lam is not None:
        width = f"-width{spec.width:g}" if spec.width else ""
        return [f"{spec.path.stem}-lam{spec.lam:g}{width}"]
    if path := spec.weights or spec.path:
        return [path.stem, path.name, f"{path.parent.name}-{path.stem}"]
    if spec.factory:
        where, name = spec.factory
        module = Path(where).stem if where.endswith(".py") else where.split(".")[-1]
        generic = name.split("_")[0] in ("build", "create", "get", "load", "make", "model", "net")
        return [module, name] if generic else [name, module]
    if isinstance(spec.source, str):
        return [Path(spec.source[3:]).name]
    owner = getattr(spec.source, "__self__", spec.source)
    own = getattr(owner, "name", None) or getattr(owner, "__name__", None)
    return [own.strip("<>") if isinstance(own, str) else type(owner).__name__]

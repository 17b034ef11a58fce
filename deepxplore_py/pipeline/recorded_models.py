"""The models that a run folder names. The folder may be a stranger's, so its word is not taken."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deepxplore_py.errors import RunError
from deepxplore_py.messages import printable
from deepxplore_py.models import Model, ModelSpec, runs_code
from deepxplore_py.models.adapter import Adapter
from deepxplore_py.pipeline.paths import portable_spec
from deepxplore_py.runs import Run
from deepxplore_py.runs.records import ModelRecord

# On Windows, merely asking whether \\host\share exists calls that host.
_NETWORK_PATH = re.compile(r"[\\/]{2}|\\\?\?")
_CODE = "is of a form that can run code, and no code is run on a run folder's word"


def specs(run: Run) -> list[ModelSpec]:
    """The run's models, if each is one local file of a form that holds no code."""
    found = []
    for record in run.manifest.models:
        if reason := _objection(run, record):
            raise _give_again(run, f"{record.name} {reason}")
        found.append(_spec(run, record))
    return found


def require_unchanged(run: Run, models: Sequence[Model]) -> None:
    for record, model in zip(run.manifest.models, models, strict=True):
        if record.sha256 is None or model.info.sha256 != record.sha256:
            raise _give_again(run, f"{record.name} has changed since the run: its SHA-256 differs")


def changes(run: Run, models: Sequence[Model]) -> list[str]:
    """How these models differ from the ones that the run records."""
    notes = []
    for model, info in ((model, model.info) for model in models):
        hashes = {info.sha256}
        if run.manifest.format == 1 and isinstance(model, Adapter):  # It hashed no code.
            hashes.add(model.runtime.digest())
        same = [record for record in run.manifest.models if record.sha256 in hashes]
        if earlier := [
            r for r in run.manifest.models if info.spec and r.spec in _forms(info.spec, run)
        ]:
            same = [record for record in earlier if record in same]
        if not same:
            news = "has changed since the run" if earlier else "is not one of the run's models"
            notes.append(f"{info.name} {news}.")
        elif info.sha256 and all(record.runtime != info.runtime for record in same):
            notes.append(f"{info.name} runs on {info.runtime}, and ran on {same[0].runtime}.")
    return notes


def _spec(run: Run, record: ModelRecord) -> ModelSpec:
    return ModelSpec.parse(str(record.spec)).resolved(run.path.resolve().parent)


def _objection(run: Run, record: ModelRecord) -> str | None:
    if record.spec is None:
        return "was a live Python object, which a run folder cannot hold"
    if _NETWORK_PATH.search(record.spec) or not record.spec.isprintable():
        return "is not named by a plain local path"
    if "hf:" in record.spec:
        return _CODE
    spec = _spec(run, record)
    if spec.path is None:
        return _CODE
    if not spec.path.exists():
        return f"is no longer at {spec.path}"
    # Pipes, devices and the files of /proc have no size, and reading them may never end.
    if not (spec.path.is_file() and spec.path.stat().st_size):
        return _CODE if spec.path.is_dir() else "is not a regular file with contents"
    if runs_code(spec):
        return _CODE
    if any(isinstance(value, Path) for value in spec.options.values()):
        return "needs a second file, and no more than one is opened on a run folder's word"
    return None


def _forms(spec: str, run: Run) -> tuple[str | None, ...]:
    """How a run folder may have recorded a MODEL: format 1 has absolute paths."""
    return spec, portable_spec(spec, run.path)


def _give_again(run: Run, cause: str) -> RunError:
    words = ["deepxplore", "replay", str(run.path)]
    for record in run.manifest.models:
        plain = record.spec and record.spec.isprintable() and not _NETWORK_PATH.search(record.spec)
        words += ["-m", str(_spec(run, record)) if plain else "MODEL"]
    return RunError(
        f"{printable(cause)}. Give the models with -m. If you trust those that the run names:\n"
        f"  {shlex.join(words)}"
    )

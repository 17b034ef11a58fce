"""A test's stored failures. Each is three small files named by content, so that git merges them."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from deepxplore_py.constraints import Constraint, Edits
from deepxplore_py.constraints.base import name_in
from deepxplore_py.data import Dataset, load_input
from deepxplore_py.data.matching import translated
from deepxplore_py.errors import DataError, DeepXploreError, RunError
from deepxplore_py.outputs import whole
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.codec import decode, encode
from deepxplore_py.runs.writer import Entry
from deepxplore_py.spaces import Space


def store(folder: Path, run: Run, findings: Iterable[Finding]) -> None:
    """A failure that is already there is left as it is."""
    # Today's table may have another order of columns, or other codes for its categories.
    space = encode(run.space) if run.space.features else ""
    named = {"space": f"{hashlib.sha256(space.encode()).hexdigest()[:16]}.space"} if space else {}
    for finding in findings:
        name, suffix = _name(run.seed(finding), run.input(finding)), Path(finding.file).suffix
        if (path := folder / f"{name}.json").exists():
            continue
        record = replace(
            finding, file=name + suffix, seed_file=f"{name}-seed{suffix}", certificates=None
        )
        if named:
            record = replace(record, change=record.change | named)
            with whole(folder / named["space"], replace=True) as draft:
                draft.write_text(space + "\n", encoding="utf-8")
        for old, new in ((finding.file, record.file), (finding.seed_file, record.seed_file)):
            with whole(folder / new, replace=True) as draft:
                shutil.copyfile(run.file(old), draft)
        # The record comes last and at once, so that a test that is cut off leaves none in half.
        with whole(path, replace=True) as draft:
            draft.write_text(encode(record) + "\n", encoding="utf-8")


def _name(seed: np.ndarray, x: np.ndarray) -> str:
    return hashlib.sha256(seed.tobytes() + x.tobytes()).hexdigest()[:16]


def load(folder: Path, space: Space | None = None) -> list[Entry]:
    """Rows come in the columns and codes of `space`. One that it cannot hold comes empty."""
    return [_load(path, space) for path in sorted(folder.glob("[!.]*.json"))]


def _load(path: Path, space: Space | None) -> Entry:
    try:
        record = decode(Finding, path.read_bytes(), "its record")
        x, seed = (load_input(path.with_name(name)) for name in (record.file, record.seed_file))
        if _name(seed, x) != path.stem:
            raise ValueError("its input or its seed was altered")
        if space and space.features and (name := record.change.get("space")):
            then = decode(type(space), path.with_name(str(name)).read_bytes(), name)
            try:
                x, seed = translated(np.stack([x, seed]), then, space)
            except DataError:
                x = seed = x[:0]
    except (DeepXploreError, OSError, ValueError) as error:
        raise RunError(
            f"The stored failure {path} is damaged: {str(error).rstrip('.')}. "
            "Restore its files, or delete them to retire it."
        ) from error
    return Entry(record, x, seed)


def applies(entry: Entry, data: Dataset, constraints: Sequence[Constraint]) -> bool:
    """Whether the test, as it is written today, allows this input."""
    if entry.x.shape != data.x.shape[1:]:
        return False
    if entry.record.constraint is None:
        return True
    params = torch.tensor([entry.record.change.get("params", [])], dtype=torch.long)
    seed, edits = data.space.batch(entry.seed[None]), Edits(data.space.batch(entry.x[None]), params)
    alike = (c for c in constraints if c.name == name_in(entry.record.constraint))
    return any(_holds(constraint, seed, edits) for constraint in alike)


def _holds(constraint: Constraint, seed: torch.Tensor, edits: Edits) -> bool:
    try:
        return bool(constraint.holds(seed, edits).all())
    except (IndexError, RuntimeError):  # The place of a smaller square may be no place now.
        return False

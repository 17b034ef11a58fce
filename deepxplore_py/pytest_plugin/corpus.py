"""A test's stored failures. Each is three small files named by content, so that git merges them."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from deepxplore_py.constraints import Constraint, Edits
from deepxplore_py.data import Dataset, load_input, to_batch
from deepxplore_py.errors import DeepXploreError, RunError
from deepxplore_py.runs import Finding, Run
from deepxplore_py.runs.decode import decode, encode
from deepxplore_py.runs.wording import kind
from deepxplore_py.runs.writer import Entry


def store(folder: Path, run: Run, findings: Iterable[Finding]) -> None:
    """A failure that is already there is left as it is."""
    for finding in findings:
        name, suffix = _name(run.seed(finding), run.input(finding)), Path(finding.file).suffix
        if (path := folder / f"{name}.json").exists():
            continue
        record = replace(
            finding, file=name + suffix, seed_file=f"{name}-seed{suffix}", certificates=None
        )
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run.file(finding.file), folder / record.file)
        shutil.copyfile(run.file(finding.seed_file), folder / record.seed_file)
        # The record comes last and at once, so that a test that is cut off leaves none in half.
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(record, default=encode) + "\n", encoding="utf-8")
        draft.replace(path)


def _name(seed: np.ndarray, x: np.ndarray) -> str:
    return hashlib.sha256(seed.tobytes() + x.tobytes()).hexdigest()[:16]


def load(folder: Path) -> list[Entry]:
    return [_load(path) for path in sorted(folder.glob("[!.]*.json"))]


def _load(path: Path) -> Entry:
    try:
        record = decode(Finding, json.loads(path.read_bytes()))
        x, seed = (load_input(path.with_name(name)) for name in (record.file, record.seed_file))
        if _name(seed, x) != path.stem:
            raise ValueError("its input or its seed was altered")
    except (DeepXploreError, OSError, ValueError, TypeError) as error:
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
    seed, edits = to_batch(entry.seed[None]), Edits(to_batch(entry.x[None]), params)
    alike = (c for c in constraints if kind(c.spec) == kind(entry.record.constraint))
    return any(_holds(constraint, seed, edits) for constraint in alike)


def _holds(constraint: Constraint, seed: torch.Tensor, edits: Edits) -> bool:
    try:
        return bool(constraint.holds(seed, edits).all())
    except (IndexError, RuntimeError):  # The place of a smaller square may be no place now.
        return False

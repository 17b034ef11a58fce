"""Writing a run folder so that it survives being cut off at any moment.

Inputs are written first, then their lines, and last run.json is replaced in one step. Only the
lines that run.json counts belong to the run; a resumed run drops the rest and makes them again.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepxplore_py.data import Dataset, save_input
from deepxplore_py.errors import RunError
from deepxplore_py.models.loading.soundness import same_behaviour
from deepxplore_py.outputs import claimed, drafts, reporting, require_free
from deepxplore_py.runs.codec import encode
from deepxplore_py.runs.records import Finding, Manifest
from deepxplore_py.runs.run import (
    INPUTS,
    MANIFEST,
    SAMPLE,
    SEEDS,
    SPACE,
    holds_run,
    line_counts,
    open_run,
)


@dataclass(frozen=True)
class Entry:
    """A record whose files are still to be written, with the stored form of its input and seed."""

    record: Finding
    x: np.ndarray
    seed: np.ndarray


def check_destination(folder: Path, source: object = None, *, resume: bool) -> None:
    """Refuse a folder that holds anything but a run to be resumed, or lies among the seeds."""
    if not holds_run(folder):
        require_free(folder, source, ignoring=(SPACE, SAMPLE))
    elif not resume:
        raise RunError(
            f"{folder} already holds a run, and runs are never overwritten. "
            "Choose another --out, or continue that run with --resume."
        )


class RunWriter:
    def __init__(self, folder: Path, fresh: Manifest, sample: Dataset) -> None:
        """Start a run, or take up the one that is there if it is the same as `fresh`."""
        self.folder, self._suffix = folder, sample.space.suffix
        if holds_run(folder):
            self.manifest = open_run(folder).manifest
            _check_same(self.manifest, fresh, folder)
        else:
            with drafts(folder, replace=True) as scratch:
                (scratch / SPACE).write_text(encode(sample.space), encoding="utf-8")
                arrays = {"x": sample.x, "y": sample.y, "index": sample.index}
                kept: dict[str, Any] = {k: v for k, v in arrays.items() if v is not None}
                np.savez(scratch / SAMPLE, **kept)
            self._commit(fresh)
        if self.manifest.progress is None:
            return
        for name, count in line_counts(self.manifest.summary).items():
            _keep_lines(folder / name, count)
        for name in (INPUTS, SEEDS):
            (folder / name).mkdir(exist_ok=True)

    def save(self, entries: Iterable[Entry]) -> list[Finding]:
        """Write the entries' inputs and seeds. Returns their records, with the files filled in."""
        seed_files: dict[int, str] = {}
        records = []
        for entry in entries:
            record, index = entry.record, entry.record.seed_index
            if index not in seed_files:
                seed_files[index] = self._save_input(SEEDS, f"{index:06}", entry.seed)
            natural = record.constraint is None
            file = seed_files[index] if natural else self._save_input(INPUTS, record.id, entry.x)
            records.append(replace(record, file=file, seed_file=seed_files[index]))
        return records

    def append(self, lines: Mapping[str, Sequence[Any]], manifest: Manifest) -> None:
        """Add lines to the named files, and make them part of the run with a new manifest."""
        for name, records in lines.items():
            with (self.folder / name).open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(encode(record) + "\n" for record in records)
        self._commit(manifest)

    def _save_input(self, kind: str, name: str, x: np.ndarray) -> str:
        file = f"{kind}/{name}{self._suffix}"
        save_input(self.folder / file, x)
        return file

    def _commit(self, manifest: Manifest) -> None:
        with drafts(self.folder, replace=True) as scratch:
            text = encode(manifest, indent=None if manifest.progress else 2)
            (scratch / MANIFEST).write_text(text, encoding="utf-8")
        self.manifest = manifest


@contextmanager
def writing(folder: Path, fresh: Manifest, sample: Dataset, *, resume: bool) -> Iterator[RunWriter]:
    """The one writer of a folder."""

    def fix() -> str:
        kept = "What was found so far is kept: mend that, then add --resume."
        return kept if holds_run(folder) else "Choose another --out."

    with reporting(folder, fix), claimed(folder):
        try:
            check_destination(folder, resume=resume)
            yield RunWriter(folder, fresh, sample)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"What was found is in {folder}. Add --resume to go on.")
            raise


def _keep_lines(path: Path, count: int) -> None:
    with path.open("a+b") as file:
        file.seek(0)
        lengths = [len(line) for line in itertools.islice(file, count)]
        if len(lengths) < count:
            raise RunError(f"{path} has lost lines, so this run cannot be resumed.")
        file.truncate(sum(lengths))


def _check_same(old: Manifest, new: Manifest, folder: Path) -> None:
    def identity(manifest: Manifest) -> dict[str, Any]:
        return {
            **manifest.settings,
            "the models": [(model.name, model.spec, model.sha256) for model in manifest.models],
            "the constraint files": manifest.constraint_files,
            "the seeds": manifest.data.sha256,
            "the task": manifest.task,
            "deepxplore_py's version": (manifest.version, manifest.format),
        }

    before, now = identity(old), identity(new)
    changed = [key for key in now if before.get(key) != now[key]]
    pairs = zip(old.models, new.models, strict=False)
    if not (changed or all(same_behaviour(a.behaviour, b.behaviour) for a, b in pairs)):
        changed = ["the models (they answer the seeds otherwise than they did)"]
    if changed:
        raise RunError(
            f"Cannot resume {folder}: it was started with other values of {', '.join(changed)}. "
            f"Give the same ones (see its {MANIFEST}), or choose another --out."
        )

"""Reading a run folder. It is data: no code that it names is run, and no file outside is read."""

import itertools
import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from deepxplore_py.data import Dataset, load_input
from deepxplore_py.data.archives import open_npz
from deepxplore_py.errors import RunError, UsageError
from deepxplore_py.runs import formats
from deepxplore_py.runs.codec import damaged, decode
from deepxplore_py.runs.consistency import check_finding, check_manifest
from deepxplore_py.runs.records import FORMAT, Finding, Manifest, SeedVerdicts, Summary
from deepxplore_py.spaces import SPACES, Space
from deepxplore_py.tasks import Task, recorded_task

T = TypeVar("T")

MANIFEST = "run.json"
SPACE, SAMPLE = "space.json", "sample.npz"
FINDINGS, NATURALS = "findings.jsonl", "naturals.jsonl"
COVERAGE, VERDICTS = "coverage.jsonl", "verdicts.jsonl"
INPUTS, SEEDS = "inputs", "seeds"
_PLAIN_NAME = re.compile(r"[\w-]+\.\w+", re.ASCII)


def line_counts(summary: Summary) -> dict[str, int]:
    """How many lines of each file belong to the run. A shard that was cut off may leave more."""
    return {
        FINDINGS: summary.found,
        NATURALS: summary.natural,
        COVERAGE: summary.coverage_inputs,
        VERDICTS: summary.agreed,
    }


@dataclass(frozen=True)
class Run:
    """A run folder. Printing it gives the summary."""

    path: Path
    manifest: Manifest

    def __str__(self) -> str:
        from deepxplore_py.reporting import describe

        return describe(self)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.summary.found} findings from {self.summary.seeds} seeds>"

    @property
    def summary(self) -> Summary:
        return self.manifest.summary

    @property
    def complete(self) -> bool:
        return self.manifest.progress is None

    @cached_property
    def findings(self) -> list[Finding]:
        return list(self.read(FINDINGS))

    @cached_property
    def naturals(self) -> list[Finding]:
        """The seeds on which the models already disagree."""
        return list(self.read(NATURALS))

    @property
    def clear_naturals(self) -> list[Finding]:
        """Without the ties, which are no more a failure on a seed than on a changed one."""
        least = self.task.threshold + self.task.rounding
        return [finding for finding in self.naturals if finding.failures or finding.gap >= least]

    @cached_property
    def replayed(self) -> list[Finding]:
        """What `replay` judges. With no findings, it would otherwise pass on nothing at all."""
        return self.findings or self.clear_naturals

    @cached_property
    def coverage_inputs(self) -> list[Finding]:
        """The inputs that were saved because they cover new neurons."""
        return list(self.read(COVERAGE))

    @cached_property
    def verdicts(self) -> dict[int, dict[str, str]]:
        """By seed index and constraint: "found", "proved" or "unknown"."""
        return {line.seed_index: line.verdicts for line in self._records(VERDICTS, SeedVerdicts)}

    @cached_property
    def task(self) -> Task:
        try:
            return recorded_task(self.manifest.task.name, self.manifest.task.options)
        except UsageError as error:
            raise damaged(self.path / MANIFEST, str(error).rstrip(".")) from error

    @cached_property
    def space(self) -> Space:
        data = self.manifest.data
        if data.space not in SPACES:
            raise damaged(self.path / MANIFEST, f"there is no space {data.space!r}")
        if self.manifest.format == 1:
            return formats.space_from_1(
                data.space, data.shape, lambda: self._json(list[str], "features.json")
            )
        return self._json(SPACES[data.space], SPACE)

    @property
    def features(self) -> list[str]:
        """The column names of a table."""
        return list(self.space.features)

    @cached_property
    def sample(self) -> Dataset | None:
        """A few seeds, with their labels or else the models' answers. Format 1 kept none."""
        if self.manifest.format == 1:
            return None
        with open_npz(self.file(SAMPLE)) as archive:
            x, y, index = (archive.read(name) for name in ("x", "y", "index"))
        fits = x is not None and index is not None and x.shape[1:] == self.space.stored_shape
        if not (fits and {len(a) for a in (x, y, index) if a is not None} == {len(x)}):  # type: ignore[arg-type]
            raise damaged(self.path / SAMPLE, "its arrays do not fit the run")
        return Dataset(x=x, y=y, index=index, space=self.space)  # type: ignore[arg-type]

    def _json(self, record: type[T], name: str) -> T:
        return decode(record, _read(self.file(name)), self.path / name)

    def read(self, name: str, only: Container[int] | None = None) -> Iterator[Finding]:
        """The records of a file one by one, or `only` those at some positions."""
        return self._records(name, Finding, only)

    def input(self, finding: Finding) -> np.ndarray:
        """The saved input: (H, W, C) uint8 pixels, a row of features, or a signal."""
        return self._load(finding.file)

    def seed(self, finding: Finding) -> np.ndarray:
        return self._load(finding.seed_file)

    def file(self, name: str) -> Path:
        """A file that the run names, once it is known to be there and inside the folder."""
        # Resolving the whole path of each of thousands of inputs takes longer than reading them.
        folder, _, base = name.partition("/")
        if folder in self._input_folders and _PLAIN_NAME.fullmatch(base):
            path = self._input_folders[folder] / base
            with suppress(OSError):
                if stat.S_ISREG(path.lstat().st_mode):
                    return path
        return _inside(self.path, name)

    @cached_property
    def _input_folders(self) -> dict[str, Path]:
        """Those that are no links."""
        paths = (Path(os.path.realpath(self.path), name) for name in (INPUTS, SEEDS))
        return {path.name: path for path in paths if os.path.realpath(path) == str(path)}

    def _load(self, name: str) -> np.ndarray:
        x = load_input(self.file(name))
        if x.shape != self.space.stored_shape:
            raise RunError(f"{self.path / name} has the shape {x.shape}, unlike the run's seeds.")
        if x.dtype != self.space.dtype:
            raise RunError(f"{self.path / name} holds {x.dtype} values, unlike the run's seeds.")
        return x

    def _checked(self, record: T, origin: str) -> T:
        if isinstance(record, Finding):
            check_finding(record, len(self.manifest.models), self.task, origin)
        return record

    def _records(
        self, name: str, record: type[T], only: Container[int] | None = None
    ) -> Iterator[T]:
        path, count, number = self.file(name), line_counts(self.summary)[name], 0
        try:
            with path.open("rb") as lines:
                for number, line in enumerate(itertools.islice(lines, max(count, 0)), 1):
                    if only is None or number - 1 in only:
                        yield self._checked(
                            decode(record, line, f"Line {number} of {path}"),
                            f"Line {number} of {path}",
                        )
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from error
        if number < count:
            raise RunError(f"{path} is damaged: it has {number} lines, and should have {count}.")


def holds_run(folder: Path) -> bool:
    return os.path.exists(folder / MANIFEST)  # noqa: PTH110 (Path.exists raises if it may not look)


def open_run(folder: str | os.PathLike[str] | Run) -> Run:
    """Open a run folder, complete or not."""
    if isinstance(folder, Run):
        return folder
    path = Path(folder)
    if not holds_run(path):
        raise RunError(f"{path} is not a run folder: it has no readable {MANIFEST}.")
    fields = decode(dict[str, Any], _read(_inside(path, MANIFEST)), path / MANIFEST)
    if (version := fields.get("format")) not in (1, FORMAT):
        raise RunError(
            f"{path} has format {version!r}, and this release reads up to format {FORMAT}. "
            "Upgrade deepxplore_py."
        )
    fields = formats.manifest_from_1(fields) if version == 1 else fields
    manifest = decode(Manifest, fields, path / MANIFEST)
    check_manifest(manifest, str(path / MANIFEST))
    return Run(path, manifest)


def _inside(folder: Path, name: str) -> Path:
    root = os.path.realpath(folder)
    path = Path(os.path.realpath(Path(root, name.replace("\0", ""))))
    if not path.is_relative_to(root):
        raise RunError(f"{folder} names {name}, which lies outside it. It was not read.")
    if not path.is_file():
        raise RunError(f"{folder / name} is missing.")
    return path


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from error

"""Filling a run folder, shard by shard, here or on a cluster. `generate` and `compare` share it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from deepxplore_py import defaults
from deepxplore_py.constraints import Constraint, ConstraintSource, load_constraints
from deepxplore_py.constraints.loading import listed
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress, tell
from deepxplore_py.models import Model, ModelSource, TaskSource
from deepxplore_py.models.loading.probe import PROBES
from deepxplore_py.pipeline.manifest import first_manifest, recorded
from deepxplore_py.pipeline.pace import Pace, deadline_of
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.pipeline.shard import Executor, Shard, ShardSearcher
from deepxplore_py.pipeline.totals import RunTotals
from deepxplore_py.reporting.run import write_report
from deepxplore_py.runs import Run, open_run
from deepxplore_py.runs.comparison import ComparisonRecord
from deepxplore_py.runs.writer import check_destination, writing
from deepxplore_py.search import Settings, shard_size

COVERAGE_ROUNDS = {"default": 12, "thorough": 60}

Conclusion = Callable[[Run], ComparisonRecord]
"""What to make of a run once its search has ended."""


@dataclass(frozen=True)
class Loaded:
    models: list[Model]
    data: Dataset
    constraints: list[Constraint]


@dataclass(frozen=True, kw_only=True)
class Runner:
    """A command's arguments, as `generate` documents them."""

    folder: Path
    seeds: DataSource
    constraints: ConstraintSource | Sequence[ConstraintSource]
    task: TaskSource | None
    num_seeds: int | None
    settings: Settings
    certify: Literal["none", "lipschitz", "bounds"]
    device: str
    resume: bool
    workers: int | None
    scheduler: str | None
    check: bool
    reading: dict[str, Any]
    """For `load_data`."""
    time_limit: float
    """In seconds. It is infinite if there is none."""
    started: float = field(default_factory=lambda: time.perf_counter())

    def __post_init__(self) -> None:
        if self.certify not in defaults.CERTIFICATES:
            raise UsageError(f"--certify must be one of {', '.join(defaults.CERTIFICATES)}.")
        if self.workers is not None and (self.workers < 1 or self.scheduler is not None):
            raise UsageError("Give either --workers, with 1 or more, or --scheduler.")
        check_destination(self.folder, self.seeds, resume=self.resume)

    @property
    def here(self) -> str:
        """The device of this process. A cluster's client need not have a GPU itself."""
        return "cpu" if self.scheduler else self.device

    @property
    def deadline(self) -> float:
        return deadline_of(self.started, self.time_limit)

    def load(self, models: Sequence[ModelSource], *, check: bool) -> Loaded:
        data = load_data(self.seeds, count=self.num_seeds, seed=self.settings.seed, **self.reading)
        if isinstance(self.seeds, Dataset):  # It may be only a part of its source by now.
            data = replace(data, source=None)
        constraints, space = load_constraints(self.constraints, data), data.space
        values = self.settings.tolerance is not None
        loaded, data = prepare(
            models, data, task=self.task, regression=values, device=self.here, check=check
        )
        if data.space is not space:  # The task has had the inputs read again.
            constraints = load_constraints(self.constraints, data)
        task = loaded[0].task
        if task.spatial and (moving := next((c for c in constraints if c.moves), None)):
            raise UsageError(
                f"{moving.spec} moves what is in a photo, so the answers of the task {task.name} "
                "could not be held against the seed's. Choose another constraint."
            )
        return Loaded(loaded, data, constraints)

    def run(
        self,
        loaded: Loaded,
        kind: type[ShardSearcher] = ShardSearcher,
        begin: Callable[[], Conclusion] | None = None,
        **own_arguments: Any,
    ) -> Run:
        """`begin` is called before any shard is searched, unless none is left."""
        data, setup, probes = loaded.data, Shard(), loaded.data.spread(PROBES)
        probe = probes.batch(slice(None), self.here)
        searcher = kind(
            loaded.models, loaded.constraints, self.settings, self.certify, probe, setup
        )
        tell(searcher.engine.ensemble.notes())
        arguments = self._arguments() | own_arguments
        fresh = first_manifest(searcher, data, self.folder, arguments, listed(self.constraints))
        with (
            self._executor(searcher, probes) as execute,
            writing(self.folder, *fresh, resume=self.resume) as writer,
        ):
            if writer.manifest.progress is not None:
                totals = RunTotals(writer, searcher.engine, self.started)
                conclude = begin() if begin else None
                size = shard_size(data.shape, torch.device(self.device))
                pace = Pace(writer.manifest.summary.seeds, len(data), size, self.deadline)
                _search(execute, data, pace, len(loaded.constraints), totals)
                complete = pace.start == len(data) and _cover(searcher, data, totals, self.deadline)
                comparison = conclude(open_run(self.folder)) if conclude else None
                complete &= comparison is None or comparison.finished
                totals.close(setup, comparison, complete=complete)
            run = open_run(self.folder)
            write_report(run)
        return run

    def _arguments(self) -> dict[str, Any]:
        return {
            "task": recorded(self.task, self.folder),
            "num_seeds": self.num_seeds,
            **asdict(self.settings),
            "certify": self.certify,
            "device": self.device,
            "check": self.check,
            **{key: recorded(value, self.folder) for key, value in self.reading.items()},
        }

    @contextmanager
    def _executor(self, searcher: ShardSearcher, probes: Dataset) -> Iterator[Executor]:
        """Where shards are searched: in this process, or on a cluster."""
        if self.workers is None and self.scheduler is None:
            yield lambda shards, advance: (searcher.search(*shard, advance) for shard in shards)
            return
        from deepxplore_py.pipeline.cluster import Job, on_cluster

        job = Job.like(searcher, probes, self.device, with_files=self.scheduler is not None)
        with on_cluster(job, self.folder, self.workers, self.scheduler) as execute:
            yield execute


def _search(
    execute: Executor, data: Dataset, pace: Pace, constraints: int, totals: RunTotals
) -> None:
    with progress("Searching", len(data) * constraints) as advance:
        advance(pace.start * constraints)
        before = None
        while before != pace.start:  # Workers may finish sooner than was planned for.
            before = pace.start
            for shard in execute(enumerate(map(data.take, pace.shards()), totals.shards), advance):
                totals.add(shard)
                pace.done += shard.seeds


def _cover(searcher: ShardSearcher, data: Dataset, totals: RunTotals, deadline: float) -> bool:
    """Returns whether it got to its end."""
    engine, size = searcher.engine, min(shard_size(data.shape, searcher.device), len(data))
    if not engine.short_of_target(totals.coverage):
        return True
    rounds = COVERAGE_ROUNDS[engine.settings.effort]
    with progress("Covering", rounds) as advance:
        advance(totals.rounds)
        while totals.rounds < rounds and engine.short_of_target(totals.coverage):
            if time.perf_counter() > deadline:
                return False
            rng = np.random.default_rng([engine.settings.seed, totals.rounds])
            pool = data.take(np.sort(rng.choice(len(data), size, replace=False)))
            totals.add(searcher.cover(totals.rounds, pool, totals.coverage))
            advance(1)
    return True

"""`generate`: search seeds for disagreements, and write them to a run folder."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from deepxplore_py import defaults
from deepxplore_py.constraints import ConstraintSource, load_constraints
from deepxplore_py.constraints.loading import listed
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress, tell
from deepxplore_py.models import ModelSource, TaskSource
from deepxplore_py.models.loading.probe import PROBES
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.manifest import first_manifest, recorded
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.pipeline.shard import Executor, Shard, ShardSearcher
from deepxplore_py.pipeline.totals import RunTotals
from deepxplore_py.reporting.run import write_report
from deepxplore_py.runs import Run, open_run
from deepxplore_py.runs.writer import check_destination, writing
from deepxplore_py.search import Settings, shard_size
from deepxplore_py.search.shards import shards

COVERAGE_ROUNDS = {"default": 12, "thorough": 60}


@standard_modes()
def generate(
    models: Sequence[ModelSource],
    seeds: DataSource,
    *,
    out: str | os.PathLike[str],
    constraints: ConstraintSource | Sequence[ConstraintSource] = (),
    task: TaskSource | None = None,
    num_seeds: int | None = None,
    certify: Literal["none", "lipschitz", "bounds"] = defaults.GENERATE["certify"],
    device: str = defaults.GENERATE["device"],
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    check: bool = defaults.GENERATE["check"],
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
    strategy: Literal["guided", "paper", "random"] = Settings.strategy,
    effort: Literal["default", "thorough"] = Settings.effort,
    min_gap: float = Settings.min_gap,
    tolerance: float | None = None,
    opposite_signs: bool = False,
    lambda1: float | None = None,
    lambda2: float = Settings.lambda2,
    step: float | None = None,
    threshold: float = Settings.threshold,
    coverage_target: float | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
) -> Run:
    """Find inputs near the seeds on which the models disagree.

    Args:
        models: MODEL strings, paths, live models, or `ModelSpec`s that add preprocessing.
            One model alone is tested against its own answer on each seed.
        seeds: A folder of images, a data file, an array, or (x, y).
        out: The run folder to write. It must be new or empty, unless `resume` is set.
        constraints: Such as "lighting:max=0.3", TOML files, or your own.
        task: "classify", "regress", "multilabel", "embed" or your own `Task`. By default it is
            told from the models and the labels.
        num_seeds: Search a class-balanced sample of this many.
        workers: Search in this many one-thread processes.
        scheduler: Search on the Dask cluster at this address.
        check: Stop first if the models' accuracy or agreement is implausible.
        size, classes, label_column, space: See `load_data`.
        strategy, effort, min_gap, tolerance and those that follow: See `Settings`.

    Returns:
        The run. Printing it gives the summary.

    Raises:
        DeepXploreError: For bad usage or input. The message gives the cause and the fix.
    """
    given = locals()
    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    started, folder = time.perf_counter(), Path(out)
    if certify not in defaults.CERTIFICATES:
        raise UsageError(f"--certify must be one of {', '.join(defaults.CERTIFICATES)}.")
    if workers is not None and (workers < 1 or scheduler is not None):
        raise UsageError("Give either --workers, with 1 or more, or --scheduler.")
    check_destination(folder, seeds, resume=resume)
    reading: dict[str, Any] = {
        "size": size,
        "classes": classes,
        "label_column": label_column,
        "space": space,
    }
    data = load_data(seeds, count=num_seeds, seed=settings.seed, **reading)
    if isinstance(seeds, Dataset):  # It may be only a part of its source by now.
        data = replace(data, source=None)
    budgets = load_constraints(constraints, data)
    here = "cpu" if scheduler else device  # A cluster's client need not have a GPU itself.
    loaded, data = prepare(
        models, data, task=task, regression=tolerance is not None, device=here, check=check
    )

    setup, probes = Shard(), data.spread(PROBES)
    searcher = ShardSearcher(
        loaded, budgets, settings, certify, probes.batch(slice(None), here), setup
    )
    tell(searcher.engine.ensemble.notes())
    arguments = {
        "task": recorded(task, folder),
        "num_seeds": num_seeds,
        **asdict(settings),
        "certify": certify,
        "device": device,
        "check": check,
        **{key: recorded(value, folder) for key, value in reading.items()},
    }
    manifest, sample = first_manifest(searcher, data, folder, arguments, listed(constraints))
    with (
        _executor(searcher, probes, folder, device, workers, scheduler) as execute,
        writing(folder, manifest, sample, resume=resume) as writer,
    ):
        if writer.manifest.progress is not None:
            totals = RunTotals(writer, searcher.engine, started)
            _search(execute, data, device, len(budgets), totals)
            _cover(searcher, data, totals)
            totals.add(setup, last=True)
        run = open_run(folder)
        write_report(run)
    return run


@contextmanager
def _executor(
    searcher: ShardSearcher,
    probes: Dataset,
    folder: Path,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> Iterator[Executor]:
    """Where shards are searched: in this process, or on a cluster."""
    if workers is None and scheduler is None:
        yield lambda shards, advance: (searcher.search(*shard, advance) for shard in shards)
        return
    from deepxplore_py.pipeline.cluster import Job, on_cluster

    job = Job.like(searcher, probes, device, with_files=scheduler is not None)
    with on_cluster(job, folder, workers, scheduler) as execute:
        yield execute


def _search(
    execute: Executor, data: Dataset, device: str, constraints: int, totals: RunTotals
) -> None:
    numbered = enumerate(shards(data, device))
    done = sum(len(part) for _, part in islice(numbered, totals.shards))
    with progress("Searching", len(data) * constraints) as advance:
        advance(done * constraints)
        for shard in execute(numbered, advance):
            totals.add(shard)


def _cover(searcher: ShardSearcher, data: Dataset, totals: RunTotals) -> None:
    engine, size = searcher.engine, min(shard_size(data.shape, searcher.device), len(data))
    if not engine.short_of_target(totals.coverage):
        return
    rounds = COVERAGE_ROUNDS[engine.settings.effort]
    with progress("Covering", rounds) as advance:
        advance(totals.rounds)
        while totals.rounds < rounds and engine.short_of_target(totals.coverage):
            rng = np.random.default_rng([engine.settings.seed, totals.rounds])
            pool = data.take(np.sort(rng.choice(len(data), size, replace=False)))
            totals.add(searcher.cover(totals.rounds, pool, totals.coverage))
            advance(1)

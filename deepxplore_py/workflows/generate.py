"""`generate`: search seeds for disagreements, and write them to a run folder."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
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
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import ModelSource
from deepxplore_py.models.probe import PROBES
from deepxplore_py.runs import Run, open_run
from deepxplore_py.runs.report import write_report
from deepxplore_py.runs.writer import check_destination, writing
from deepxplore_py.search import Settings, shard_size
from deepxplore_py.search.shards import shards
from deepxplore_py.workflows.ledger import Ledger
from deepxplore_py.workflows.manifest import first_manifest, recorded
from deepxplore_py.workflows.prepare import prepare, tell
from deepxplore_py.workflows.progress import progress
from deepxplore_py.workflows.shard import Executor, Searcher, Shard

COVERAGE_ROUNDS = {"default": 12, "thorough": 60}


def generate(
    models: Sequence[ModelSource],
    seeds: DataSource,
    *,
    out: str | os.PathLike[str],
    constraints: ConstraintSource | Sequence[ConstraintSource] = (),
    num_seeds: int | None = None,
    certify: Literal["none", "lipschitz", "bounds"] = "lipschitz",
    device: str = "cpu",
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    check: bool = True,
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    **options: Any,
) -> Run:
    """Find inputs near the seeds on which the models disagree.

    Args:
        models: MODEL strings, paths, live models, or `ModelSpec`s that add preprocessing.
            One model alone is tested against its own answer on each seed.
        seeds: A folder of images, a data file, an array, or (x, y).
        out: The run folder to write. It must be new or empty, unless `resume` is set.
        constraints: Such as "lighting:max=0.3", or TOML files.
        num_seeds: Search a class-balanced sample of this many.
        workers: Search in this many one-thread processes.
        scheduler: Search on the Dask cluster at this address.
        check: Stop first if the models' accuracy or agreement is implausible.
        size, classes, label_column: See `load_data`.
        options: The fields of `Settings`: effort, strategy, min_gap, tolerance, seed and so on.
    """
    started, folder, settings = time.perf_counter(), Path(out), Settings(**options)
    if certify not in defaults.CERTIFICATES:
        raise UsageError(f"--certify must be one of {', '.join(defaults.CERTIFICATES)}.")
    if workers is not None and (workers < 1 or scheduler is not None):
        raise UsageError("Give either --workers, with 1 or more, or --scheduler.")
    check_destination(folder, seeds, resume=resume)
    reading: dict[str, Any] = {"size": size, "classes": classes, "label_column": label_column}
    data = load_data(seeds, count=num_seeds, seed=settings.seed, **reading)
    if isinstance(seeds, Dataset):  # It may be only a part of its source by now.
        data = replace(data, source=None)
    budgets = load_constraints(constraints, data)
    regression = settings.tolerance is not None
    here = "cpu" if scheduler else device  # A cluster's client need not have a GPU itself.
    loaded, data = prepare(models, data, regression=regression, device=here, check=check)

    setup, probes = Shard(), data.spread(PROBES)
    searcher = Searcher(loaded, budgets, settings, certify, probes.batch(slice(None), here), setup)
    _require_agreement(searcher, data, setup)
    tell(searcher.engine.panel.notes())
    arguments = {
        "constraints": [recorded(source) for source in listed(constraints)],
        "num_seeds": num_seeds,
        **asdict(settings),
        "certify": certify,
        "device": device,
        "check": check,
        **{key: recorded(value) for key, value in reading.items()},
    }
    manifest = first_manifest(searcher, data, arguments)
    with (
        _executor(searcher, probes, folder, device, workers, scheduler) as execute,
        writing(folder, manifest, data.features, resume=resume) as writer,
    ):
        if writer.manifest.progress is not None:
            ledger = Ledger(writer, searcher.engine, started)
            _search(execute, data, device, len(budgets), ledger)
            _cover(searcher, data, ledger)
            ledger.add(setup, last=True)
        run = open_run(folder)
        write_report(run)
    return run


@contextmanager
def _executor(
    searcher: Searcher,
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
    from deepxplore_py.workflows.cluster import Job, on_cluster

    job = Job.like(searcher, probes, device, with_files=scheduler is not None)
    with on_cluster(job, folder, workers, scheduler) as execute:
        yield execute


def _search(
    execute: Executor, data: Dataset, device: str, constraints: int, ledger: Ledger
) -> None:
    numbered = enumerate(shards(data, device))
    done = sum(len(part) for _, part in islice(numbered, ledger.shards))
    with progress("Searching", len(data) * constraints) as advance:
        advance(done * constraints)
        for shard in execute(numbered, advance):
            ledger.add(shard)


def _cover(searcher: Searcher, data: Dataset, ledger: Ledger) -> None:
    engine, size = searcher.engine, min(shard_size(data.shape, searcher.device), len(data))
    if not engine.short_of_target(ledger.coverage):
        return
    rounds = COVERAGE_ROUNDS[engine.settings.effort]
    with progress("Covering", rounds) as advance:
        advance(ledger.rounds)
        while ledger.rounds < rounds and engine.short_of_target(ledger.coverage):
            rng = np.random.default_rng([engine.settings.seed, ledger.rounds])
            pool = data.take(np.sort(rng.choice(len(data), size, replace=False)))
            ledger.add(searcher.cover(ledger.rounds, pool, ledger.coverage))
            advance(1)


def _require_agreement(searcher: Searcher, data: Dataset, setup: Shard) -> None:
    panel = searcher.engine.panel
    with searcher.timing(setup, "search"):
        for start in range(0, len(data), PROBES):
            x = data.batch(slice(start, start + PROBES), searcher.device)
            if panel.oracle.agree(panel.ask(x)).any():
                return
    tolerance = searcher.engine.settings.tolerance
    raise ModelError(
        f"The models agree on none of the {len(data):,} seeds, so there is nothing to search. "
        "Check each model's range, mean and std, and "
        + ("that --tolerance is in their units." if tolerance else "that they order classes alike.")
    )

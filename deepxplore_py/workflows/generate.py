"""`generate`: search seeds for disagreements, and write them to a run folder."""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from deepxplore_py import defaults
from deepxplore_py.constraints import Constraint, ConstraintSource, load_constraints
from deepxplore_py.constraints.loading import is_file, listed
from deepxplore_py.data import Dataset, DataSource, load_data
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.models import ModelSource
from deepxplore_py.runs import Manifest, Run, Summary, open_run
from deepxplore_py.runs.records import DataRecord, ModelRecord, Verdicts
from deepxplore_py.runs.report import write_report
from deepxplore_py.runs.writer import check_destination, writing
from deepxplore_py.search import Settings, shard_size
from deepxplore_py.workflows.ledger import NEW, Ledger
from deepxplore_py.workflows.prepare import class_names, loading_notes, prepare, tell
from deepxplore_py.workflows.progress import progress
from deepxplore_py.workflows.shard import Searcher, Shard

PROBE = 8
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
        check: Stop first if the models' accuracy or agreement is implausible.
        size, classes, label_column: See `load_data`.
        options: The fields of `Settings`: effort, strategy, min_gap, tolerance, seed and so on.
    """
    started, folder, settings = time.perf_counter(), Path(out), Settings(**options)
    if certify not in defaults.CERTIFICATES:
        raise UsageError(f"--certify must be one of {', '.join(defaults.CERTIFICATES)}.")
    check_destination(folder, resume=resume)
    reading: dict[str, Any] = {"size": size, "classes": classes, "label_column": label_column}
    data = load_data(seeds, count=num_seeds, seed=settings.seed, **reading)
    if isinstance(seeds, Dataset):  # It may be only a part of its source by now.
        data = replace(data, source=None)
    budgets = load_constraints(constraints, data)
    regression = settings.tolerance is not None
    loaded, data = prepare(models, data, regression=regression, device=device, check=check)

    setup = Shard()
    searcher = Searcher(loaded, budgets, settings, certify, data.batch(slice(PROBE), device), setup)
    _require_agreement(searcher, data, setup)
    tell(searcher.engine.panel.notes())
    arguments = {
        "constraints": [_argument(source) for source in listed(constraints)],
        "num_seeds": num_seeds,
        **asdict(settings),
        "certify": certify,
        "device": device,
        "check": check,
        **{key: _argument(value) for key, value in reading.items()},
    }
    with writing(
        folder, _manifest(searcher, data, arguments), data.features, resume=resume
    ) as writer:
        if writer.manifest.progress is not None:
            ledger = Ledger(writer, searcher.engine, started)
            _search(searcher, data, ledger)
            _cover(searcher, data, ledger)
            ledger.add(setup, last=True)
        run = open_run(folder)
        write_report(run)
    return run


def _search(searcher: Searcher, data: Dataset, ledger: Ledger) -> None:
    size = shard_size(data.shape, searcher.device)
    with progress("Searching", len(data) * len(searcher.constraints)) as advance:
        advance(min(ledger.shards * size, len(data)) * len(searcher.constraints))
        for number in range(ledger.shards, -(-len(data) // size)):
            seeds = data.take(slice(number * size, (number + 1) * size))
            ledger.add(searcher.search(number, seeds, advance))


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
        for start in range(0, len(data), PROBE):
            x = data.batch(slice(start, start + PROBE), searcher.device)
            if panel.oracle.agree(panel.ask(x)).any():
                return
    tolerance = searcher.engine.settings.tolerance
    raise ModelError(
        f"The models agree on none of the {len(data):,} seeds, so there is nothing to search. "
        "Check each model's range, mean and std, and "
        + ("that --tolerance is in their units." if tolerance else "that they order classes alike.")
    )


def _argument(value: Any) -> Any:
    """An argument in the form that run.json records, and that a command could repeat."""
    if isinstance(value, Constraint):
        return value.spec
    if isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
        return str(Path(value).resolve())
    return value if value is None or isinstance(value, str | int) else list(value)


def _manifest(searcher: Searcher, data: Dataset, arguments: dict[str, Any]) -> Manifest:
    panel = searcher.engine.panel
    files = [Path(source) for source in arguments["constraints"] if is_file(source)]
    return Manifest(
        version=version("deepxplore-py"),
        settings=arguments,
        constraint_files={str(f): hashlib.sha256(f.read_bytes()).hexdigest() for f in files},
        models=[
            ModelRecord(
                **asdict(model.info),
                gradients=i in panel.steering,
                certificate=searcher.constants[i] if searcher.constants else None,
            )
            for i, model in enumerate(panel.models)
        ],
        data=DataRecord(
            source=data.source,
            sha256=_digest(data),
            count=len(data),
            shape=list(data.shape),
            class_names=list(data.class_names or class_names(panel.models)),
        ),
        summary=Summary(
            constraints={constraint.spec: Verdicts() for constraint in searcher.constraints},
            odd=[0] * len(panel.models),
        ),
        coverage=[],
        notes=[*loading_notes(panel.models, data), *panel.notes()],
        progress=NEW,
    )


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256()
    step = shard_size(data.shape, torch.device("cpu"))
    for start in range(0, len(data), step):
        digest.update(data.x[start : start + step].tobytes())
    digest.update(b"" if data.y is None else data.y.tobytes())
    return digest.hexdigest()

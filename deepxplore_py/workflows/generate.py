"""`generate`: search seeds for disagreements, and write them to a run folder."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Literal

from deepxplore_py import defaults
from deepxplore_py.constraints import ConstraintSource
from deepxplore_py.data import DataSource
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.models import ModelSource, TaskSource
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.pace import parse_duration
from deepxplore_py.pipeline.runner import Runner
from deepxplore_py.runs import Run
from deepxplore_py.search import Settings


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
    time_limit: float | str | None = None,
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
    min_gap: float | None = None,
    confidence: float | None = None,
    area: float | None = None,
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
        task: "classify", "regress", "multilabel", "embed", "detect", "segment" or your own `Task`.
            By default it is told from the models and the labels.
        num_seeds: Search a class-balanced sample of this many.
        time_limit: Stop after about this long, in seconds or as "5m". `resume` goes on from there.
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
    runner = Runner(
        folder=Path(out),
        seeds=seeds,
        constraints=constraints,
        task=task,
        num_seeds=num_seeds,
        settings=Settings(**{field.name: given[field.name] for field in fields(Settings)}),
        certify=certify,
        device=device,
        time_limit=parse_duration(time_limit),
        resume=resume,
        workers=workers,
        scheduler=scheduler,
        check=check,
        reading={"size": size, "classes": classes, "label_column": label_column, "space": space},
    )
    return runner.run(runner.load(models, check=check))

"""`compare`: may a candidate be shipped in place of its baseline, and if not, what is wrong?"""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from deepxplore_py import defaults
from deepxplore_py.constraints import ConstraintSource
from deepxplore_py.data import DataSource
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.diagnose import diagnose
from deepxplore_py.diagnose.result import Diagnosis
from deepxplore_py.errors import ModelError, UsageError
from deepxplore_py.messages import tell
from deepxplore_py.models import ModelSource, TaskSource, check_models
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline.pace import parse_duration
from deepxplore_py.pipeline.paired import ShardComparer
from deepxplore_py.pipeline.runner import Conclusion, Loaded, Runner
from deepxplore_py.pipeline.verdict import conclude
from deepxplore_py.reporting.comparison import Comparison
from deepxplore_py.search import Settings


@standard_modes()
def compare(
    baseline: ModelSource,
    candidate: ModelSource,
    seeds: DataSource,
    *,
    out: str | os.PathLike[str],
    relation: Literal["build", "version"] | None = None,
    allow: float | str = defaults.ALLOW,
    constraints: ConstraintSource | Sequence[ConstraintSource] = (),
    task: TaskSource | None = None,
    num_seeds: int | None = None,
    min_gap: float | None = None,
    confidence: float | None = None,
    area: float | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    time_limit: float | str | None = None,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    check: bool = True,
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
) -> Comparison:
    """Say whether a candidate may replace its baseline.

    Args:
        baseline: The model that you trust, in any form that `generate` takes.
        candidate: Its export, quantised build or next version.
        seeds: Inputs that both should get right. Labels are optional.
        out: The run folder to write. It must be new or empty, unless `resume` is set.
        relation: "build" if the candidate is meant to compute the same function, or "version" if
            it has other weights. By default that is worked out.
        allow: The share of the seeds that the candidate may lose: 0.02, or "2%".
        constraints, task and those that follow: As for `generate`.

    Returns:
        The `verdict`, its `cause` and the `slices`. It is true if the candidate passed.

    Raises:
        DeepXploreError: For bad usage or input. The message gives the cause and the fix.
    """
    if relation not in (None, "build", "version"):
        raise UsageError(f"--as is {relation!r}. It must be build or version.")
    allowed = _share(allow)
    runner = Runner(
        folder=Path(out),
        seeds=seeds,
        constraints=constraints,
        task=task,
        num_seeds=num_seeds,
        settings=Settings(
            min_gap=min_gap, confidence=confidence, area=area, tolerance=tolerance, seed=seed
        ),
        certify="none",
        device=device,
        time_limit=parse_duration(time_limit),
        resume=resume,
        workers=workers,
        scheduler=scheduler,
        check=check,
        reading={"size": size, "classes": classes, "label_column": label_column, "space": space},
    )
    loaded = runner.load([baseline, candidate], check=False)
    if check:
        loaded = _checked(loaded)

    def begin() -> Conclusion:
        found = Diagnosis(is_build=False, evidence="You said so.")
        halfway = (time.perf_counter() + runner.deadline) / 2
        if relation != "version":
            found = diagnose(
                loaded.models[0],
                loaded.models[1],
                loaded.data,
                loaded.constraints,
                seed=seed,
                device=runner.here,
                assume_build=relation == "build",
                deadline=None if time_limit is None else halfway,
            )
        open_question = found.is_build is not False and not (found.checked or found.cause)
        cut, labelled = open_question and time.perf_counter() > halfway, loaded.data.y is not None
        return lambda run: conclude(run, found, allowed, labelled=labelled, cut=cut)

    return Comparison(runner.run(loaded, ShardComparer, begin, relation=relation, allow=allowed))


def _share(allow: float | str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e-?[0-9]+)?) *(%?)", str(allow).strip())
    share = float(match[1]) / (100 if match[2] else 1) if match else -1
    if not 0 < share < 1:
        raise UsageError(f"--allow is {allow}. Give a share above 0, such as 2% or 0.02.")
    return share


def _checked(loaded: Loaded) -> Loaded:
    """A baseline that is set up wrongly stops the run. A candidate that is, is what it may find."""
    check_models(loaded.models[:1], loaded.data)
    try:
        check_models(loaded.models, loaded.data)
    except ModelError as error:
        notes = str(error).splitlines()[:-1]
        tell(notes)
        return replace(loaded, data=replace(loaded.data, notes=(*loaded.data.notes, *notes)))
    return loaded

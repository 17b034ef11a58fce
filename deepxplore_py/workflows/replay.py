"""`replay`: judge a run's findings again, to see which are fixed."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from deepxplore_py.data import to_batch
from deepxplore_py.errors import DeepXploreError, UsageError
from deepxplore_py.models import Model, ModelSource, load_models
from deepxplore_py.runs import Finding, Run, open_run
from deepxplore_py.runs.outcome import Damage, Replay
from deepxplore_py.runs.wording import Wording, reading_records
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import Settings, shard_size
from deepxplore_py.workflows import recorded
from deepxplore_py.workflows.describe import sizes
from deepxplore_py.workflows.prepare import tell
from deepxplore_py.workflows.progress import progress
from deepxplore_py.workflows.rejudge import persists, rejudge, seeds_of

_JUDGING = ("min_gap", "tolerance", "opposite_signs")


def replay(
    folder: str | os.PathLike[str] | Run, models: Sequence[ModelSource] = (), *, device: str = "cpu"
) -> Replay:
    """Put each finding's saved input to the models, by the run's own rule of disagreement.

    Args:
        models: As for `generate`. Without them the recorded ones are used, provided that they are
            unchanged files of a form that holds no code. The folder is never written to.
    """
    run = open_run(folder)
    with reading_records(run.path):
        judging = {key: run.manifest.settings[key] for key in _JUDGING}
        settings = Settings(**judging)
        size = shard_size(tuple(run.manifest.data.shape), torch.device("cpu"))
    result = Replay(run=run, wording=Wording.of(run.manifest))
    batches = _batches(run, size, result.damaged)
    if (first := next(batches, None)) is None:
        return result
    loaded = _load(run, models, first, device)
    result = result.judged_by([model.name for model in loaded], recorded.compare(run, loaded))
    with progress("Replaying", len(run.findings)) as advance:
        for batch in itertools.chain([first], batches):
            judged = rejudge(batch, loaded, settings.oracle, device)
            with reading_records(run.path):
                for entry, now in zip(batch, judged, strict=True):
                    _enter(result, entry.record, now, settings)
            advance(len(batch))
    return result


def _load(
    run: Run, sources: Sequence[ModelSource], entries: Sequence[Entry], device: str
) -> list[Model]:
    given = list(sources) if isinstance(sources, list | tuple) else [sources]
    before = len(run.manifest.models)
    # Either switch would change the question, and most findings would pass for fixed.
    if given and (len(given) == 1) != (before == 1):
        raise UsageError(
            f"This run compares {before} models, so replaying it takes at least two. "
            "Give each with -m, also those that have not changed."
            if before > 1
            else "This run tests one model against itself. Replay it with one -m at a time."
        )
    regression = run.manifest.regression
    seeds = seeds_of(entries, run.features)
    specs = given or recorded.recorded_specs(run)
    models = load_models(specs, seeds, regression=regression, device=device)  # type: ignore[arg-type]
    if not given:
        recorded.require_unchanged(run, models)
    tell(note for model in models for note in model.notes)
    return models


def _batches(run: Run, size: int, damaged: list[Damage]) -> Iterator[list[Entry]]:
    """The findings whose files are as they were saved. The others go to `damaged`."""
    for start in range(0, len(run.findings), size):
        entries = []
        for finding in run.findings[start : start + size]:
            try:
                entries.append(Entry(finding, run.input(finding), run.seed(finding)))
            except DeepXploreError as error:
                damaged.append(Damage(finding, str(error)))
        if entries and (batch := _unaltered(run, entries, damaged)):
            yield batch


def _unaltered(run: Run, entries: Sequence[Entry], damaged: list[Damage]) -> list[Entry]:
    seeds, x = np.stack([e.seed for e in entries]), np.stack([e.x for e in entries])
    kept = []
    with reading_records(run.path):
        for entry, measured in zip(entries, sizes(to_batch(seeds), to_batch(x)), strict=True):
            finding = entry.record
            if all(math.isclose(v, finding.change[k], rel_tol=1e-6) for k, v in measured.items()):
                kept.append(entry)
            else:
                files = f"{run.path / finding.file} or its seed, {finding.seed_file},"
                reason = f"{files} was altered: they do not differ as the run records."
                damaged.append(Damage(finding, reason))
    return kept


def _enter(result: Replay, before: Finding, now: Finding, settings: Settings) -> None:
    if persists(now, settings.oracle):
        result.failing.append(now)
    elif len(now.labels) == 1 and not _keeps_seed(before, now, settings.tolerance):
        result.drifted.append(now)
    else:
        result.fixed.append(now)


def _keeps_seed(before: Finding, now: Finding, tolerance: float | None) -> bool:
    """Whether a lone model's answer on the seed is as good as it was. A constant one is stable."""
    old, new, truth = before.seed_labels[0], now.seed_labels[0], before.true_label
    if tolerance is None:
        return new in (old, truth)
    if np.shape(new) != np.shape(old):
        return False

    def distance(a: object, b: object) -> float:
        return np.abs(np.subtract(a, b)).max()  # type: ignore[call-overload]

    nearer = truth is not None and distance(new, truth) <= max(distance(old, truth), tolerance)
    return nearer or distance(new, old) <= tolerance

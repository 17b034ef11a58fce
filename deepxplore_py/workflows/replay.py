"""`replay`: judge a run's findings again, to see which are fixed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isclose
from typing import Any

import numpy as np
import torch

from deepxplore_py.data import Dataset
from deepxplore_py.errors import DeepXploreError, ModelError, UsageError
from deepxplore_py.messages import progress, tell
from deepxplore_py.models import Model, ModelSource, TaskSource, check_outputs, load_models
from deepxplore_py.models.loading.align import in_order, load_task
from deepxplore_py.models.loading.check import truth_of
from deepxplore_py.models.loading.soundness import Examination
from deepxplore_py.modes import standard_modes
from deepxplore_py.pipeline import recorded_models
from deepxplore_py.pipeline.describe import sizes
from deepxplore_py.pipeline.rejudge import persists, rejudge
from deepxplore_py.reporting.replay import Damage, Replay
from deepxplore_py.reporting.wording import Wording
from deepxplore_py.runs import Finding, Run, open_run
from deepxplore_py.runs.writer import Entry
from deepxplore_py.search import shard_size
from deepxplore_py.tasks import Scores, Task

_SAME = 1e-2
"""Scores that are this close are those of one function, in two runtimes."""


@standard_modes()
def replay(
    folder: str | os.PathLike[str] | Run,
    models: Sequence[ModelSource] = (),
    *,
    task: TaskSource | None = None,
    device: str = "cpu",
) -> Replay:
    """Put each finding's saved input to the models, by the run's own rule of disagreement.

    Args:
        models: As for `generate`. Without them the recorded ones are used, provided that they are
            unchanged files of a form that holds no code. The folder is never written to.
        task: Needed only if the run had a task of your own.
    """
    run = open_run(folder)
    rule = run.task if task is None else _same_task(load_task(task), run)
    result = Replay(run=run, wording=replace(Wording.of(run), task=rule))
    # Format 1 kept no sample, but it has the seeds of its findings.
    sample = run.sample or _seeds_of(run, next(_batches(run, []), []))
    if sample is None or not (models or run.replayed):
        result.damaged.extend(Damage(f, why) for f, why in _damage(run))
        return result
    loaded = _load(run, models, sample, rule, device)
    result = result.judged_by(
        [model.name for model in loaded],
        recorded_models.changes(run, loaded),
        [fault for model in loaded for fault in _faults(model, rule, sample, run, device)],
    )
    with progress("Replaying", len(run.replayed)) as advance:
        for batch in _batches(run, result.damaged):
            judged, scores = rejudge(batch, loaded, rule, device)
            for entry, now, same in zip(batch, judged, _one_function(scores), strict=True):
                getattr(result, _outcome(entry.record, now, rule, copies=same)).append(now)
            advance(len(batch))
    return result


def _same_task(task: Task, run: Run) -> Task:
    if task.name != run.manifest.task.name:
        raise UsageError(f"This run has the task {run.manifest.task.name}, not {task.name}.")
    return run.task if type(task) is type(run.task) else task


def _seeds_of(run: Run, entries: Sequence[Entry]) -> Dataset | None:
    if not (seeds := {entry.record.seed_index: entry for entry in entries}):
        return None
    records = [entry.record for entry in seeds.values()]
    y = [f.seed_labels[0] if f.true_label is None else f.true_label for f in records]
    x = np.stack([entry.seed for entry in seeds.values()])
    return Dataset(x=x, y=np.array(y), index=np.array(list(seeds)), space=run.space)


def _load(
    run: Run, sources: Sequence[ModelSource], sample: Dataset, task: Task, device: str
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
    specs = given or recorded_models.specs(run)
    models = load_models(specs, sample, task=task, device=device)  # type: ignore[arg-type]
    if not given:
        recorded_models.require_unchanged(run, models)
    tell(note for model in models for note in model.notes)
    check_outputs(models)
    _require_outputs(run, models[0], sample)
    return in_order(models, run.manifest.data.class_names)


def _require_outputs(run: Run, model: Model, sample: Dataset) -> None:
    if not (unit := model.task.same_outputs):
        return
    if (count := run.manifest.models[0].outputs) is not None:
        fits = model.outputs == count or 0 in (model.outputs, count)
    else:  # Format 1 did not count them, but its answers must be ones that these models can give.
        scores = torch.eye(model.outputs)
        own = model.task.answers(scores)
        answers: list[Any] = [answer for finding in run.replayed for answer in finding.labels]
        fits = all(a in own if model.task.discrete else np.size(a) == len(own) for a in answers)
    if not fits:
        raise ModelError(
            f"{model.name} has {model.outputs} {unit}, unlike the models of the run, so its "
            "findings cannot be judged. Generate a new run."
        )


def _faults(model: Model, task: Task, sample: Dataset, run: Run, device: str) -> list[str]:
    seen = Examination(model, task, sample, device)
    return seen.faults(truth_of(model.task, sample.y, seen.scores), run.manifest.data.class_names)


def _damage(run: Run) -> Iterator[tuple[Finding, str]]:
    damaged: list[Damage] = []
    for _ in _batches(run, damaged):
        pass
    return ((damage.finding, damage.reason) for damage in damaged)


def _batches(run: Run, damaged: list[Damage]) -> Iterator[list[Entry]]:
    """The findings whose files are as they were saved. The others go to `damaged`."""
    size = shard_size(run.space.shape, torch.device("cpu"))
    for start in range(0, len(run.replayed), size):
        entries = []
        for finding in run.replayed[start : start + size]:
            try:
                entries.append(Entry(finding, run.input(finding), run.seed(finding)))
            except DeepXploreError as error:
                damaged.append(Damage(finding, str(error)))
        if entries and (batch := _unaltered(run, entries, damaged)):
            yield batch


def _unaltered(run: Run, entries: Sequence[Entry], damaged: list[Damage]) -> list[Entry]:
    seeds, x = np.stack([e.seed for e in entries]), np.stack([e.x for e in entries])
    measures, kept = sizes(run.space, run.space.batch(seeds), run.space.batch(x)), []
    for entry, measured in zip(entries, measures, strict=True):
        finding = entry.record
        if all(isclose(v, finding.change[k], rel_tol=1e-6) for k, v in measured.items()):
            kept.append(entry)
        else:
            files = f"{run.path / finding.file} or its seed, {finding.seed_file},"
            reason = f"{files} was altered: they do not differ as the run records."
            damaged.append(Damage(finding, reason))
    return kept


def _one_function(scores: Scores) -> list[bool]:
    """Whether several models are copies of each other on each input."""
    same = torch.full((len(scores[0]),), len(scores) > 1)
    for other in scores[1:]:
        if other.shape == scores[0].shape:
            apart = (other.clamp_min(-10) - scores[0].clamp_min(-10)).flatten(1).abs().amax(1)
            same &= apart.cpu() <= _SAME
    return same.tolist()


def _outcome(before: Finding, now: Finding, task: Task, *, copies: bool) -> str:
    """The list of `Replay` that a finding belongs in."""
    if persists(now, task):
        return "failing"
    if before.constraint is None and before.true_label is None:
        return "fixed"  # Nothing says what they should have agreed on.
    agreed = before.seed_labels[0]
    truth = agreed if before.true_label is None else before.true_label
    if len(now.labels) == 1 and not _keeps_seed(agreed, now.seed_labels[0], truth, task):
        return "drifted"
    if len(now.labels) > 1 and _all_further_off(before, now, truth, task):
        return "drifted"
    if any(task.is_right(answer, truth) is not False for answer in now.labels):
        return "fixed"
    # A mistake that the seed already had, or that a faithful copy takes over, is not a new one.
    inherited = before.seed_labels.count(now.labels[0]) == len(before.labels) or (
        copies and now.labels[0] in before.labels
    )
    return "shared" if inherited else "drifted"


def _all_further_off(before: Finding, now: Finding, truth: Any, task: Task) -> bool:
    """Where answers are not simply right or wrong: whether all are worse than the worst was."""
    if task.discrete or truth is None:
        return False
    old, new = (
        [
            error
            for answer in f.labels
            if answer is not None and (error := task.distance(answer, truth)) is not None
        ]
        for f in (before, now)
    )
    return bool(old and new) and min(new) > max(old) + task.threshold


def _keeps_seed(old: Any, new: Any, truth: Any, task: Task) -> bool:
    """Whether a lone model's answer on the seed is as good as it was."""
    if task.discrete:
        return new in (old, truth)
    moved, error, earlier = (
        task.distance(*pair) for pair in ((new, old), (new, truth), (old, truth))
    )
    if moved is None or error is None or earlier is None:
        return True
    return moved <= task.threshold or error <= max(earlier, task.threshold)

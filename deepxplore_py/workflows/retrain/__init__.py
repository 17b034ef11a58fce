"""`retrain`: train copies of the models on what search finds, and measure what that gained."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from deepxplore_py.constraints import ConstraintSource, load_constraints
from deepxplore_py.data import Dataset, DataSource
from deepxplore_py.data.images import SizeSource
from deepxplore_py.data.labels import ClassSource
from deepxplore_py.errors import UsageError
from deepxplore_py.messages import progress
from deepxplore_py.models import Model, ModelSource, ModelSpec, load_models
from deepxplore_py.models.training import Loop
from deepxplore_py.modes import standard_modes
from deepxplore_py.outputs import new_folder, whole
from deepxplore_py.pipeline.prepare import prepare
from deepxplore_py.search import Settings
from deepxplore_py.search.shards import Sweep
from deepxplore_py.workflows.retrain.holdout import (
    labelled,
    own_test_split,
    read,
    read_holdout,
    split,
)
from deepxplore_py.workflows.retrain.methods import Method, RetrainOptions, Trainer
from deepxplore_py.workflows.retrain.result import Measures, Retraining, SlimForm, measure

__all__ = ["Measures", "Retraining", "SlimForm", "retrain"]


@standard_modes()
def retrain(
    models: Sequence[ModelSource],
    data: DataSource,
    *,
    out: str | os.PathLike[str],
    baseline: ModelSource | None = None,
    constraints: ConstraintSource | Sequence[ConstraintSource] = (),
    holdout: DataSource | None = None,
    num_seeds: int = 1000,
    method: Method = "findings",
    rounds: int | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    train: Loop | None = None,
    seed: int = 0,
    device: str = "cpu",
    check: bool = True,
    size: SizeSource | None = None,
    classes: ClassSource | None = None,
    label_column: str | None = None,
    space: str | None = None,
) -> Retraining:
    """Fine-tune copies of classifiers, save them in `out`, and compare them with the originals.

    Args:
        data: Seeds, and clean samples to train on. It may lack labels.
        baseline: A model in any form that is searched beside the others, and stays as it is.
        holdout: Data to measure on. By default the test split of `data`, or else a tenth of it,
            which the originals may have been trained on.
        num_seeds: How many held-out samples to search from, before and after.
        method: "findings" repeats search and fine-tuning for `rounds`. "pgd" is adversarial
            training, and "oat" and "oats" its once-for-all forms; they need a linf constraint.
        epochs: Over each round's inputs, or for the other methods over `data`.
        train: Your own loop, `train(network, x, y)`, to be called for each model and round.
        size, classes, label_column: See `load_data`.
    """
    plan = RetrainOptions(method, rounds, epochs, learning_rate, train, seed)
    if num_seeds < 1:
        raise UsageError(f"--num-seeds is {num_seeds}. It must be 1 or more.")
    with new_folder(out, data) as folder:
        reading: dict[str, Any] = {
            "size": size,
            "classes": classes,
            "label_column": label_column,
            "space": space,
        }
        samples = read(data, split="train", **reading)
        sweep = Sweep(load_constraints(constraints, samples), Settings(seed=seed), device)
        given = list(models) if isinstance(models, list | tuple) else [models]
        sources: list[Any] = given if baseline is None else [baseline, *given]
        originals, samples = prepare(
            sources, samples, command="retrain", device=device, check=check
        )
        fixed, trained = originals[: -len(given)], originals[-len(given) :]
        trainer = Trainer(trained, plan, sweep, folder, fixed)
        holdout = own_test_split(data, samples) if holdout is None else holdout
        held = None if holdout is None else read_holdout(holdout, samples, originals, **reading)
        has_labels = (held or samples).y is not None
        held = held and labelled(held, originals, device)
        training, held = split(labelled(samples, originals, device), held, seed)
        specs, added = trainer.run(training)
        slim = {w: [replace(spec, width=w) for spec in specs] for w in plan.slim_widths}
        with progress("Measuring", 2 + len(slim)) as advance:
            # What is measured is what was saved.
            saved = (
                _reload(each, fixed, trained, training, device) for each in (specs, *slim.values())
            )
            measures = []
            for group in chain([originals], saved):
                measures.append(measure(group, held, num_seeds, sweep))
                advance(1)
        before, after, *narrower = measures
        result = Retraining(
            path=folder,
            models=list(map(str, specs)),
            before=before,
            after=after,
            slim=[
                SlimForm(width, list(map(str, slim[width])), each)
                for width, each in zip(slim, narrower, strict=True)
            ],
            added=added,
            holdout=len(held),
            held_out=holdout is not None,
            seeds=min(num_seeds, len(held)),
            labelled=has_labels,
        )
        with whole(folder / "retrain.json") as draft:
            draft.write_text(json.dumps(asdict(result), default=str, indent=2))
        return result


def _reload(
    specs: Sequence[ModelSpec],
    fixed: Sequence[Model],
    trained: Sequence[Model],
    data: Dataset,
    device: str,
) -> list[Model]:
    """The saved models, under the names of those that they came from."""
    named = [replace(spec, name=old.name) for spec, old in zip(specs, trained, strict=True)]
    return load_models([*fixed, *named], data, task=trained[0].task, device=device)

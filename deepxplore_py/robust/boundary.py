"""Watching the decision boundary move during training (Mickisch et al., 2020)."""

import csv
import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from deepxplore_py.certify.margins import Norm, margins
from deepxplore_py.data import Dataset, DataSource, load_data, reconcile_labels
from deepxplore_py.errors import DataError, RunError, UsageError, require
from deepxplore_py.models import Model, ModelSpec, load_models
from deepxplore_py.models.training import seeded
from deepxplore_py.robust.boundary_plot import plot_margins

NORMS: tuple[Norm, ...] = ("l2", "linf")
_TRAINING_INPUTS_PER_SAMPLE = 1000
_SAMPLES = (16, 256)
_POOL = 10
"""Inputs classified for each one measured: the misclassified are rare, and must be looked for."""


@dataclass(frozen=True, kw_only=True)
class MarginRecord:
    """The margins, in one norm, of the correct or the misclassified inputs of one split."""

    epoch: int
    split: str
    accuracy: float
    group: str
    norm: str
    count: int
    unreached: int
    """Inputs near which no boundary was found. They are in neither `count` nor `mean`."""
    mean: float
    standard_error: float


class BoundaryTracker:
    """Measures, after each epoch, how far labelled inputs lie from the decision boundary.

    Each split gives up to `samples` correct inputs and a quarter as many misclassified ones; the
    default follows the size of `train`. A margin costs `steps` gradient calls. `out` is a folder
    for margins.csv, which grows at each record, and margins.png, which `close` draws. The other
    options are those of a MODEL, such as `range`, `mean` and `std`.
    """

    def __init__(
        self,
        train: DataSource,
        test: DataSource,
        *,
        out: str | Path | None = None,
        samples: int | None = None,
        steps: int = 6,
        seed: int = 0,
        **model_options: Any,
    ) -> None:
        if steps < 1 or (samples is not None and samples < 1):
            raise UsageError(f"samples and steps must be at least 1, not {samples} and {steps}.")
        splits = {"train": load_data(train, split="train"), "test": load_data(test)}
        affordable = len(splits["train"]) // _TRAINING_INPUTS_PER_SAMPLE
        self.samples = samples or int(np.clip(affordable, *_SAMPLES))
        self.records: list[MarginRecord] = []
        self._pools = {name: _pool(name, data, self.samples, seed) for name, data in splits.items()}
        self._steps, self._seed = steps, seed
        self._options = ModelSpec(None, **model_options).options
        self._loaded: tuple[Any, Model] | None = None
        self._out = None if out is None else _new_files(Path(out))

    def record(self, model: Any, epoch: int | None = None) -> list[MarginRecord]:
        """Measure a torch or Keras model as it is now. Neither it nor any random stream changes."""
        if epoch is None:
            epoch = self.records[-1].epoch + 1 if self.records else 1
        device = next(model.parameters()).device if isinstance(model, nn.Module) else "cpu"
        with seeded(self._seed, device):
            records = list(self._measure(self._load(model, device), epoch, device))
        self.records += records
        if self._out:
            _write(self._out / "margins.csv", "a", map(astuple, records))
        return records

    def keras_callback(self) -> Any:
        """A callback for `model.fit` that records after each epoch and closes at the end."""
        from deepxplore_py.models.training.keras_callback import EpochCallback

        return EpochCallback(self.record, self.close)

    def close(self) -> None:
        """Draw the plot of the records so far."""
        if self._out and self.records:
            plot_margins(self.records).savefig(self._out / "margins.png")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, network: Any, device: torch.device | str) -> Model:
        # Loading copies a torch module, but traces a Keras model, which then follows its weights.
        if isinstance(network, nn.Module) or not self._loaded or self._loaded[0] is not network:
            spec = ModelSpec(network, **self._options)
            self._loaded = network, load_models([spec], self._pools["train"], device=device)[0]
        return self._loaded[1]

    def _measure(
        self, model: Model, epoch: int, device: torch.device | str
    ) -> Iterator[MarginRecord]:
        groups: list[dict[str, Any]] = []
        batches = []
        for split, pool in self._numbered(model):
            x = pool.batch(slice(None), device)
            correct = model.predict(x).argmax(1) == torch.as_tensor(pool.y, device=device)
            shared = {"epoch": epoch, "split": split, "accuracy": int(correct.sum()) / len(x)}
            groups += [shared | {"group": "correct"}, shared | {"group": "misclassified"}]
            batches += [x[correct][: self.samples], x[~correct][: math.ceil(self.samples / 4)]]
        for norm in NORMS:
            found = margins(model, torch.cat(batches), norm=norm, steps=self._steps).distance
            for group, distances in zip(groups, found.split(list(map(len, batches))), strict=True):
                yield MarginRecord(**group, norm=norm, **_summary(distances))

    def _numbered(self, model: Model) -> Iterator[tuple[str, Dataset]]:
        """Named classes get the model's numbers, or else in both splits those of the first."""
        names = model.class_names
        for split, pool in self._pools.items():
            pool = reconcile_labels(pool, model.outputs, names)
            if pool.y is None:
                raise DataError(f"The {split} inputs do not fit the model. {pool.notes[-1]}")
            names = names or pool.class_names
            yield split, pool


def _pool(name: str, data: Dataset, samples: int, seed: int) -> Dataset:
    if data.y is None:
        raise DataError(f"The {name} inputs have no labels. Give them as (x, y).")
    return data.take(np.random.default_rng(seed).permutation(len(data))[: _POOL * samples])


def _summary(distances: Tensor) -> dict[str, Any]:
    found = distances[distances.isfinite()]
    count = len(found)
    return {
        "count": count,
        "unreached": len(distances) - count,
        "mean": found.mean().item(),
        "standard_error": found.std().item() / math.sqrt(count) if count > 1 else math.nan,
    }


def _new_files(folder: Path) -> Path:
    require("matplotlib", "plot")
    if any((folder / name).exists() for name in ("margins.csv", "margins.png")):
        raise RunError(f"{folder} already holds margins. Give a new folder as out=.")
    _write(folder / "margins.csv", "x", [[field.name for field in fields(MarginRecord)]])
    return folder


def _write(path: Path, mode: str, rows: Iterable[Iterable[Any]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, newline="") as file:
            csv.writer(file).writerows(rows)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}. Check out=.") from error

"""`augment`: a run's findings as a labelled training set."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from deepxplore_py.data import Dataset, save_input
from deepxplore_py.data.writing import write_csv, write_npz
from deepxplore_py.errors import RunError, UsageError
from deepxplore_py.messages import progress, tell
from deepxplore_py.outputs import whole
from deepxplore_py.pipeline.prepare import SUITS, require_suited
from deepxplore_py.runs import Finding, Run, open_run
from deepxplore_py.spaces import units
from deepxplore_py.tasks import Answer

LabelSource = Literal["true", "agreed", "vote"]

_LABELLED_BY = {
    "true": "the seed's true label",
    "agreed": "the models' agreed answer on the seed",
    "vote": "the models' majority vote",
}
_FILES = (".csv", ".npy", ".tsv", ".zip")
_FOLDER_NAME = re.compile(r"[^\W_][\w ,()'&+-]{0,79}(?<! )")


@dataclass(frozen=True)
class Origin:
    """Where one input of a training set came from."""

    id: str
    """The finding's, in the run."""
    seed_index: int
    seed_source: str
    """The seed's path within its image folder, if it came from one."""
    constraint: str
    label_source: LabelSource


class _Stackable:
    """Lets a number share a batch with the labels of another set, be they numbers or tensors.

    A DataLoader collates by the type of a batch's first label, and `stack` takes only tensors.
    """

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        plain = tree_map_only(cls, lambda label: torch.from_numpy(np.array(label)), args)
        return function(*plain, **kwargs or {})


class _Class(np.int64, _Stackable): ...


class _Value(np.float32, _Stackable): ...


@dataclass(frozen=True, eq=False, repr=False)
class TrainingSet(torch.utils.data.Dataset):
    """A torch Dataset of (input, label): float32 (C, H, W) pixels in 0..1, or a feature row."""

    data: Dataset
    """`x` and `y` as NumPy arrays, with the class and feature names."""
    origins: list[Origin]
    ties: int
    """Findings that were left out because no label had the most votes."""
    path: Path | None = None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, row: int) -> tuple[Tensor, Any]:
        assert self.data.y is not None
        x, label = units(self.data.batch(np.array([row]))[0]).float(), self.data.y[row]
        if label.ndim > 1:  # Boxes, or a mask.
            return x, torch.tensor(label if label.dtype.kind == "f" else label.astype(np.int64))
        if label.ndim:
            return x, torch.tensor(label, dtype=torch.float32)
        return x, (_Value if label.dtype.kind == "f" else _Class)(label)

    def to_tf(self) -> Any:
        """The same pairs as a `tf.data.Dataset`, with channels last."""
        from deepxplore_py.models.training.keras_trainee import tf_dataset

        assert self.data.y is not None
        return tf_dataset(self.data.x, self.data.y, self.data.space)

    def __repr__(self) -> str:
        return f"<TrainingSet of {len(self)} inputs>"

    def __str__(self) -> str:
        sources = Counter(origin.label_source for origin in self.origins)
        lines = [f"{len(self):,} inputs" + (f" are in {self.path}." if self.path else ".")]
        lines += [f"{n:,} labelled by {_LABELLED_BY[source]}." for source, n in sources.items()]
        return "\n".join(lines + [f"{self.ties:,} left out as ties."] * ("vote" in sources))


def augment(
    run: str | os.PathLike[str] | Run,
    *,
    out: str | os.PathLike[str] | None = None,
    label: Literal["seed", "vote"] = "seed",
    format: str | None = None,
) -> TrainingSet:
    """Label a run's findings for training.

    Args:
        out: A new .npz file, or a new folder for images: in class folders, or with their boxes or
            masks. None writes nothing.
        label: "seed" takes the seed's true label if it is known, or else the models' agreed
            answer on the seed. "vote" takes the majority's answer on the finding itself.
        format: How boxes are written: "yolo", which is the default, or "coco".
    """
    run = open_run(run)
    require_suited("augment", run.task)
    _check_label(run, label)
    write = None if out is None else _writer(Path(out), run, format)
    result = _labelled(run, label)
    if out is None or write is None:
        return result
    with whole(Path(out)) as draft:
        write(result, draft)
    return replace(result, path=Path(out))


def _labelled(run: Run, label: str) -> TrainingSet:
    labelled = [(f, _vote(f) if label == "vote" else _of_seed(f, run)) for f in run.findings]
    kept = [(finding, *answer) for finding, answer in labelled if answer]
    if not kept:
        cause = "its findings are all ties" if labelled else "it has no findings"
        raise RunError(f"There is nothing to train on in {run.path}: {cause}.")
    findings, y, sources = zip(*kept, strict=True)
    data = Dataset(
        x=_inputs(run, findings),
        y=run.task.labels(y),
        index=np.arange(len(y)),
        class_names=tuple(run.manifest.data.class_names),
        space=run.space,
    )
    origins = [
        Origin(f.id, f.seed_index, f.source or "", f.constraint or "", source)
        for f, source in zip(findings, sources, strict=True)
    ]
    return TrainingSet(data, origins, len(labelled) - len(kept))


def _check_label(run: Run, label: str) -> None:
    if label not in ("seed", "vote"):
        raise UsageError(f"--label is {label!r}. It must be seed or vote.")
    require_suited(f"augment --label {label}", run.task)
    if label == "vote" and len(run.manifest.models) < 3:
        raise UsageError("A majority vote needs three or more classifiers. Drop --label vote.")


def _writer(out: Path, run: Run, format: str | None) -> Callable[[TrainingSet, Path], None]:
    formats = run.task.label_files
    if format not in (None, *formats):
        fix = f"Choose from {', '.join(formats)}." if formats else "Drop it."
        raise UsageError(f"--format {format} does not apply to the task {run.task.name}. {fix}")
    if out.suffix.lower() == ".npz" and format is None:
        return _write_archive
    if formats:
        if out.suffix.lower() in (".npz", *_FILES) or run.space.suffix != ".png":
            raise UsageError(
                "Files of labels go in a folder, beside grey or RGB images. Give such a folder as "
                "--out, or FILE.npz without --format."
            )
        classes = max(model.outputs or 0 for model in run.manifest.models)
        return partial(_write_photos, formats[format or next(iter(formats))], classes)
    if run.task.name not in SUITS["augment into class folders"] or run.space.suffix != ".png":
        raise UsageError("Class folders hold grey or RGB images with classes. Give --out FILE.npz.")
    if out.suffix.lower() in _FILES:
        raise UsageError(f"Cannot write a {out.suffix} file. Give --out FILE.npz, or a folder.")
    return _write_folders


def _of_seed(finding: Finding, run: Run) -> tuple[Answer, LabelSource]:
    if finding.true_label is not None:
        return finding.true_label, "true"
    return run.task.consensus(finding.seed_labels), "agreed"


def _vote(finding: Finding) -> tuple[Answer, LabelSource] | None:
    answers = [answer for answer in finding.labels if answer is not None]
    most = max(map(answers.count, answers), default=0)
    winners = [answer for answer in answers if answers.count(answer) == most]
    return (winners[0], "vote") if 0 < len(winners) == most else None


def _inputs(run: Run, findings: Sequence[Finding]) -> np.ndarray:
    inputs = []
    with progress("Reading", len(findings)) as advance:
        for finding in findings:
            inputs.append(run.input(finding))
            advance(1)
    return np.stack(inputs)


def _write_archive(result: TrainingSet, path: Path) -> None:
    names = [field.name for field in fields(Origin)]
    provenance = {name: np.array([getattr(o, name) for o in result.origins]) for name in names}
    write_npz(path, result.data, **provenance)


def _write_folders(result: TrainingSet, out: Path) -> None:
    data, rows = result.data, []
    assert data.y is not None
    names = _folder_names(data.class_names, int(data.y.max()) + 1)
    for name in names:
        (out / name).mkdir(parents=True)
    for row, (x, label) in enumerate(zip(data.x, data.y.tolist(), strict=True)):
        file = f"{names[label]}/{row:06}.png"
        save_input(out / file, x)
        rows.append([file, label, *astuple(result.origins[row])])
    write_csv(out / "provenance.csv", ["file", "label", *(f.name for f in fields(Origin))], rows)
    if empty := len(names) - len(np.unique(data.y)):
        tell([f"{empty} class folder(s) are empty. torchvision needs allow_empty=True for them."])


def _write_photos(
    write_labels: Callable[[Path, Dataset], None], classes: int, result: TrainingSet, out: Path
) -> None:
    data = result.data
    files = tuple(f"images/{row:06}.png" for row in range(len(data)))
    (out / "images").mkdir(parents=True)
    for file, x in zip(files, data.x, strict=True):
        save_input(out / file, x)
    names = data.class_names or tuple(map(str, range(classes)))
    write_labels(out, replace(data, files=files, class_names=names))
    rows = [[file, *astuple(origin)] for file, origin in zip(files, result.origins, strict=True)]
    write_csv(out / "provenance.csv", ["file", *(f.name for f in fields(Origin))], rows)


def _folder_names(names: Sequence[str], classes: int) -> list[str]:
    """Readers number folders in sorted order, so names serve only if that is the models' order."""
    distinct = len({name.casefold() for name in names}) == len(names) >= classes
    if distinct and list(names) == sorted(names) and all(map(_FOLDER_NAME.fullmatch, names)):
        return list(names)
    classes = max(classes, len(names))
    return [str(label).zfill(len(str(classes - 1))) for label in range(classes)]

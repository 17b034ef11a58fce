"""The audit's ranking, and a copy of the data without what it flagged."""

import os
import shutil
from pathlib import Path

import numpy as np

from deepxplore_py.data import Dataset, DataSource
from deepxplore_py.data.tables import Table
from deepxplore_py.data.writing import write_csv, write_npz
from deepxplore_py.messages import tell
from deepxplore_py.workflows.audit.result import Audit


def write_suspects(audit: Audit, path: Path) -> None:
    data, suspects = audit.data, audit.suspects
    columns: dict[str, list] = {
        "index": [suspect.index for suspect in suspects],
        "label": [suspect.label for suspect in suspects],
        "suggested": [suspect.suggested for suspect in suspects],
        "score": [float(f"{suspect.score:.6g}") for suspect in suspects],
        "flagged": [int(suspect.flagged) for suspect in suspects],
        "reason": [suspect.reason for suspect in suspects],
    }
    if data.class_names:
        for column in ("label", "suggested"):
            columns[f"{column}_name"] = list(map(audit.name, columns[column]))
    if data.files:
        columns["file"] = [data.files[row] for row in audit.order]
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def write_cleaned(
    source: DataSource, data: Dataset, flagged: np.ndarray, folder: Path, label_column: str | None
) -> Path:
    """In the form that the data came in, with the values that it had before it was read."""
    origin = Path(data.source or "") if isinstance(source, str | os.PathLike) else None
    if origin and data.files:
        path = folder / "cleaned"
        for name in data.take(~flagged).files:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(origin / name, path / name)
    elif origin and origin.suffix.lower() != ".npz":
        path = folder / f"cleaned{origin.suffix}"
        Table(origin, label_column).copy_without(data.index[flagged], path)
    else:
        path = folder / "cleaned.npz"
        if origin:
            _copy_rows(origin, ~flagged, path)
        else:
            write_npz(path, data.take(~flagged))
    return path


def _copy_rows(origin: Path, kept: np.ndarray, path: Path) -> None:
    """Every array with a row for each sample is cut; names and test splits are copied whole."""
    arrays = {}
    with np.load(origin, allow_pickle=False) as archive:
        for name in archive:
            try:
                array = archive[name]
            except ValueError:
                tell([f"The array {name} holds pickled objects, and is not in {path.name}."])
                continue
            whole = name.endswith("_names") or ("test" in name and "train" in " ".join(archive))
            arrays[name] = array[kept] if array.shape[:1] == kept.shape and not whole else array
    with path.open("xb") as file:
        np.savez_compressed(file, **arrays)

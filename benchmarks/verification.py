"""Soundness and reach on the Linf properties of VNN-COMP 2021.

A `sat` property has a counterexample and must never be proved. Exits with 1 if one is.
"""

import csv
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.published import data_dir
from deepxplore_py.certify import Prover
from deepxplore_py.data import load_data
from deepxplore_py.models import ModelSpec, load_models

NORMALISATION = {
    "oval21": ((0.485, 0.456, 0.406), (0.225, 0.225, 0.225)),
    "cifar10_resnet": ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),
}

Row = dict[str, str]


@dataclass(frozen=True)
class Properties:
    """Those of one network."""

    name: str
    rows: list[Row]
    prover: Prover
    lower: torch.Tensor
    upper: torch.Tensor
    labels: torch.Tensor
    witnesses: dict[int, torch.Tensor]

    @property
    def centres(self) -> torch.Tensor:
        return ((self.lower + self.upper) / 2).float()

    def proved(self) -> list[bool]:
        return self.prover.keeps_label(self.centres, self.lower, self.upper, self.labels).tolist()


def is_sat(row: Row) -> bool:
    return row["verdict"] == "sat"


def is_undisputed_unsat(row: Row) -> bool:
    return row["verdict"] == "unsat" and row["unanimous"] == "1" and int(row["n_unsat"]) >= 2


def properties(data: Path, wanted: Callable[[Row], bool]) -> Iterator[Properties]:
    groups = defaultdict(list)
    with (data / "verification" / "instances.csv").open() as file:
        for row in filter(wanted, csv.DictReader(file)):
            groups[row["benchmark"], Path(row["model"]).name].append(row)
    for (benchmark, network), rows in groups.items():
        arrays = np.load(data / "verification" / f"{benchmark}.npz")
        chosen = [int(row["row"]) for row in rows]
        mean, std = NORMALISATION.get(benchmark, ((0.0,), (1.0,)))
        lower, upper = (_in_units(arrays[key][chosen], mean, std) for key in ("lower", "upper"))
        witnesses = {
            chosen.index(row): _in_units(arrays["witness"][i, None], mean, std)[0]
            for i, row in enumerate(arrays.get("witness_row", ()))
            if row in chosen
        }
        spec = ModelSpec(data / "models" / "vnncomp2021" / network, mean=mean, std=std)
        (model,) = load_models([spec], load_data((upper * 255).round().byte()))
        labels = torch.from_numpy(arrays["label"][chosen]).long()
        yield Properties(model.name, rows, Prover(model, lower), lower, upper, labels, witnesses)


def _in_units(x: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    """Images from the space that their network takes."""
    images = x.reshape(-1, 3, 32, 32) if len(mean) == 3 else x.reshape(-1, 1, 28, 28)
    return torch.from_numpy(images * np.reshape(std, (-1, 1, 1)) + np.reshape(mean, (-1, 1, 1)))


def radii_beyond_witnesses(group: Properties) -> int:
    """How many proved radii, in either norm, reach a known counterexample."""
    rows, count = list(group.witnesses), 0
    for norm, order in (("l2", 2), ("linf", torch.inf)):
        certificates = group.prover.radii(group.centres[rows], norm, "bounds")
        for row, certificate in zip(rows, certificates, strict=True):
            distance = (group.witnesses[row] - group.centres[row]).flatten().norm(order)
            count += certificate.radius is None or bool(certificate.radius >= distance)
    return count


def main() -> None:
    totals = np.zeros(6, dtype=int)
    print(f"{'network':26} unsat proved  sat proved  radii beyond a witness  seconds")
    for group in properties(data_dir(), lambda row: is_sat(row) or is_undisputed_unsat(row)):
        start = time.process_time()
        proved, sat = np.array(group.proved()), np.array(list(map(is_sat, group.rows)))
        seconds = time.process_time() - start
        beyond = radii_beyond_witnesses(group), 2 * len(group.witnesses)
        counts = [proved[~sat].sum(), (~sat).sum(), proved[sat].sum(), sat.sum(), *beyond]
        totals += counts
        print(_line(group.name, counts), f"{seconds:19.1f}", flush=True)
    print(_line("all", totals))
    raise SystemExit(int(totals[2] + totals[4] > 0))


def _line(name: str, counts: list[int] | np.ndarray) -> str:
    return "{:26} {:4} of {:<4} {:4} of {:<4} {:4} of {:<4}".format(name, *counts)


if __name__ == "__main__":
    main()

"""Figures beside their targets, and the command line that the benchmarks share."""

import argparse
import operator
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deepxplore_py import Run, generate

RELATIONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}


class Scorecard:
    def __init__(self, scratch: Path, options: argparse.Namespace) -> None:
        self.scratch, self.options = scratch, options
        self.missed = 0

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def generate(self, models: Any, seeds: Any, **options: Any) -> Run:
        """A run in a new folder. Certificates are off, so that only the search finds things."""
        return generate(models, seeds, out=self.new_folder(), **{"certify": "none", **options})

    def check(self, what: str, measured: float, relation: str, target: float) -> None:
        met = RELATIONS[relation](measured, target)
        self.missed += not met
        print(
            f"{'ok  ' if met else 'MISS'}  {what}: {measured:.4g} ({relation} {target:g})",
            flush=True,
        )

    def note(self, text: str) -> None:
        print(f"      {text}", flush=True)


def speed(run: Run) -> float:
    """Findings per second of search."""
    return run.summary.found / run.manifest.seconds.search


def main(*parts: Callable[[Scorecard], None], **defaults: Any) -> None:
    """Run the parts named on the command line, or all. A missed target gives exit status 1.

    Each of `defaults` becomes an option, whose value the parts find in `card.options`.
    """
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(by_name)}")
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=type(value), default=value, help=f"default: {value}")
    options = parser.parse_args()
    chosen = options.parts or list(by_name)
    if unknown := set(chosen) - set(by_name):
        parser.error(f"there is no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        card = Scorecard(Path(scratch), options)
        for name in chosen:
            print(f"\n{name}")
            by_name[name](card)
    sys.exit(card.missed > 0)

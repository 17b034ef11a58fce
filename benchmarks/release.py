"""The search beside that of an earlier commit, by turns, each in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.scorecard import Scorecard, main

CONSTRAINTS = ("occlusion:size=4x4", "occlusion:size=10x10,at=0x0", "blackout", "lighting")
_MEASURE = """
import json, sys, tempfile
from benchmarks import published
from benchmarks.datasets import mnist
from deepxplore_py import generate
seeds, figures = mnist("test").take(slice(2000)), {}
for constraint in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as out:
        run = generate(published.lenets(), seeds, constraints=constraint, certify="none", out=out)
    figures[constraint] = run.summary.rate, run.summary.found / run.manifest.seconds.search
print(json.dumps(figures))
"""


def measured(checkout: Path) -> dict[str, list[float]]:
    command, path = [sys.executable, "-c", _MEASURE, *CONSTRAINTS], {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output(command, cwd=checkout, env=os.environ | path))


def search(card: Scorecard) -> None:
    here, earlier = Path(__file__).parents[1], card.new_folder()
    archive = subprocess.check_output(["git", "archive", card.options.commit], cwd=here)
    subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
    runs = [(measured(earlier), measured(here)) for _ in range(card.options.repeats)]
    for constraint in CONSTRAINTS:
        then, now = ([run[side][constraint] for run in runs] for side in (0, 1))
        speeds = [statistics.median(speed for _, speed in side) for side in (then, now)]
        card.note(
            f"{constraint}: {then[0][0]:.1%} at {speeds[0]:.0f}/s, "
            f"and now {now[0][0]:.1%} at {speeds[1]:.0f}/s"
        )
        card.check("points of yield lost", 100 * (then[0][0] - now[0][0]), "<=", 1)
        card.check("speed, as a share of what it was", speeds[1] / speeds[0], ">=", 0.9)


if __name__ == "__main__":
    main(search, commit="68121f8", repeats=3)

"""A whole run on the models and digits that ship in the package."""

import itertools
import os
from pathlib import Path

from deepxplore_py import demo
from deepxplore_py.defaults import DEMO_DIGITS, DEMO_FOLDER
from deepxplore_py.messages import tell
from deepxplore_py.reporting.comparison import Comparison
from deepxplore_py.runs import Run
from deepxplore_py.runs.run import holds_run
from deepxplore_py.workflows.compare import compare
from deepxplore_py.workflows.generate import generate

MODELS = tuple(f"{demo.__name__}:{name}" for name in demo.WIDTHS)
COMPARED = f"{demo.__name__}:lenet5", f"{demo.__name__}:faulty_lenet5"


def run_demo(out: str | os.PathLike[str] = DEMO_FOLDER, *, device: str = "cpu") -> Run:
    """Search 500 digits for disagreements between three LeNets.

    If `out` already holds a run, this one goes beside it: `out`-2, `out`-3 and so on.
    """
    folder = Path(out)
    if holds_run(folder):
        taken = folder if folder.name not in ("", "..") else folder.resolve()
        beside = (Path(f"{taken}-{number}") for number in itertools.count(2))
        folder = next(path for path in beside if not path.exists())
        tell([f"{taken} already holds a run, so this one goes to {folder}."])
    return generate(MODELS, DEMO_DIGITS, out=folder, device=device)


def compare_demo(run: Run, *, device: str = "cpu") -> Comparison:
    """Find the fault that is planted in a port of a LeNet. It is written within the demo's run."""
    return compare(*COMPARED, DEMO_DIGITS, out=run.path / "comparison", device=device)

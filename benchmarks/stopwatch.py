"""Run one command as the `deepxplore` script or pytest would, and print what its API call cost.

python -m benchmarks.stopwatch MODULE:FUNCTION deepxplore|pytest ARGUMENTS...
"""

import functools
import importlib
import json
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from deepxplore_py.cli import main
from deepxplore_py.models.adapter import Adapter, WhiteboxAdapter

seconds, depth = Counter(), Counter()


def peak_bytes():
    """The kernel's count for this process alone. ru_maxrss would start from its parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def time_calls(owner, name, key):
    function = getattr(owner, name)

    @functools.wraps(function)
    def timed(*arguments, **options):
        start = time.perf_counter()
        depth[key] += 1
        try:
            return function(*arguments, **options)
        finally:
            depth[key] -= 1
            seconds[key] += 0 if depth[key] else time.perf_counter() - start

    setattr(owner, name, timed)


if __name__ == "__main__":
    target, program, *arguments = sys.argv[1:]
    module, function = target.split(":")
    time_calls(importlib.import_module(module), function, "api")
    for owner, name in [
        (Adapter, "predict"),
        (WhiteboxAdapter, "observe"),
        (WhiteboxAdapter, "gradient"),
    ]:
        time_calls(owner, name, "models")
    with redirect_stdout(sys.stderr):
        try:
            status = (
                importlib.import_module("pytest").main(arguments)
                if program == "pytest"
                else main(arguments)
            )
        except SystemExit as stop:
            status = stop.code
    print(
        json.dumps(
            {
                "status": int(status),
                "peak": peak_bytes(),
                "api": seconds["api"],
                "models": seconds["models"],
            }
        )
    )

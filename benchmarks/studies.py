"""What the benchmarks that train many small networks share."""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from torch import nn

from deepxplore_py.reporting.summary import table

OUT = Path(__file__).parent / "out"
OPTIONS = {"device": "cpu", "jobs": 2, "scale": 1.0}
"""`jobs` trainings run at a time, a core each, on the share `scale` of the data."""


def run_each(function, names, options):
    """{name: function(name, options)}, each in a new process with one thread."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        options.jobs, spawn, torch.set_num_threads, (1,), max_tasks_per_child=1
    ) as pool:
        futures = {pool.submit(function, name, options): name for name in names}
        for future in as_completed(futures):
            print("Finished", futures[future], file=sys.stderr)
        return {name: future.result() for future, name in futures.items()}


def tensors(data, count=None, device="cpu"):
    """Raw inputs and labels of a data set's first rows."""
    return data.batch(slice(count), device), torch.from_numpy(data.y[:count]).to(device)


def convnet(channels=16, hidden=128):
    """Two strided convolutions and two dense layers, with batch norm, for 28x28 grey images."""
    network = nn.Sequential(
        *(nn.Conv2d(1, channels, 4, 2, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()),
        nn.Conv2d(channels, 2 * channels, 4, 2, 1, bias=False),
        *(nn.BatchNorm2d(2 * channels), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(2 * channels * 49, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()),
        nn.Linear(hidden, 10),
    )
    return network.to(memory_format=torch.channels_last)


def in_bfloat16(loss):
    """The same loss under autocast, which is faster on recent CPUs. Nothing is judged in it."""

    def cast(network, x, y):
        with torch.autocast(x.device.type, torch.bfloat16):
            return loss(network, x, y)

    return cast


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def show(header, rows):
    print("\n".join(table(header, rows)), end="\n\n")


def save(name, results, figure):
    OUT.mkdir(exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps(results))
    figure.savefig(OUT / f"{name}.png")

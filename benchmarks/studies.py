"""What the benchmarks that train many small networks share."""

import argparse
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from torch import nn

from deepxplore_py.runs.summary import table

OUT = Path(__file__).parent / "out"


def main(description, **parts):
    """Run the chosen parts. Each takes the options, and returns whether it met its targets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--part", choices=parts, help="run only this part")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=2, help="trainings at a time, a core each")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the training set")
    options = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    start = time.perf_counter()
    met = [part(options) for name, part in parts.items() if options.part in (None, name)]
    print(f"{time.perf_counter() - start:.0f} s, {sum(os.times()[:4]):.0f} s of CPU")
    raise SystemExit(not all(met))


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


def verdicts(claims):
    """Print whether each claim holds, and return whether all do."""
    for claim, holds in claims.items():
        print("holds" if holds else "FAILS", claim)
    return all(claims.values())


def save(name, results, figure):
    (OUT / f"{name}.json").write_text(json.dumps(results))
    figure.savefig(OUT / f"{name}.png")

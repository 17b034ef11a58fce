"""Sharing the machine's cores with other processes.

Torch's OpenMP threads spin while they wait for each other. That is fastest on an idle machine, but
beside another process each spins away the time that the other needs, and runs take twenty times as
long. The policy cannot be set once torch is imported. But GNU OpenMP documents that it all but
stops spinning while it has more threads than there are CPUs, so idle ones are parked for as long as
the machine is busy. The working threads stay as they are, and so does every result.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

_GLANCE = 0.05
"""Seconds between looks at the scheduler's statistics."""
_BUSY = 0.15
"""The share of the time that a thread may wait for a CPU on a machine that counts as idle."""
_CALM_GLANCES = 10
_watching = threading.Lock()


@contextmanager
def yielding_cores() -> Iterator[None]:
    """Within the block, torch's threads do not spin while this one has to wait for a CPU."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    threads = torch.get_num_threads()
    if threads == 1 or not statistics.exists() or not _watching.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(statistics, threads, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        _watching.release()


def _watch(statistics: Path, threads: int, done: threading.Event) -> None:
    def clocks() -> tuple[float, float]:
        return time.perf_counter(), int(statistics.read_text().split()[1]) / 1e9

    with ExitStack() as parked:
        before, calm = clocks(), _CALM_GLANCES
        while not done.wait(_GLANCE):
            now = clocks()
            busy, before = now[1] - before[1] > _BUSY * (now[0] - before[0]), now
            if busy and calm >= _CALM_GLANCES:
                for _ in range(len(os.sched_getaffinity(0)) // (threads - 1)):
                    parked.enter_context(_idle_team())
            calm = 0 if busy else calm + 1
            if calm == _CALM_GLANCES:
                parked.close()


@contextmanager
def _idle_team() -> Iterator[None]:
    """OpenMP keeps a team for each thread that has used one, until that thread ends."""
    released = threading.Event()

    def park() -> None:
        torch.empty(2**17).zero_().add_(1)  # Large enough to be shared out.
        released.wait()

    thread = threading.Thread(target=park, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()

import threading
import time
from pathlib import Path

import pytest
import torch

from deepxplore_py import cores

pytestmark = pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux")


def test_threads_are_parked_only_while_the_machine_is_busy(monkeypatch):
    waited = {"share": 1.0}

    class Statistics:
        """The scheduler's account of a thread that waits for this share of the time."""

        total, last = 0.0, time.perf_counter()

        def read_text(self):
            now = time.perf_counter()
            self.total, self.last = self.total + waited["share"] * (now - self.last), now
            return f"0 {int(self.total * 1e9)} 0"

    def settles(condition):
        return any(condition() or time.sleep(0.01) for _ in range(1000))

    monkeypatch.setattr(cores, "_GLANCE", 0.005)
    before, done = threading.active_count(), threading.Event()
    watcher = threading.Thread(target=cores._watch, args=(Statistics(), 2, done))
    watcher.start()
    try:
        assert settles(lambda: threading.active_count() > before + 1)
        waited["share"] = 0.0
        assert settles(lambda: threading.active_count() == before + 1)
    finally:
        done.set()
        watcher.join()


def test_nothing_is_left_behind():
    before = threading.active_count(), torch.get_num_threads()
    with cores.yielding_cores(), cores.yielding_cores():
        torch.ones(2**18).sum()
    assert (threading.active_count(), torch.get_num_threads()) == before

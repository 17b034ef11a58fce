"""The client's side: start or join a cluster, and collect shards in order."""

import hashlib
import logging
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from deepxplore_py.data import Dataset
from deepxplore_py.errors import RunError, UsageError, require
from deepxplore_py.messages import tell
from deepxplore_py.pipeline.cluster.worker import Job, search
from deepxplore_py.pipeline.shard import Executor, Shard

dask, distributed = require("dask", "dask"), require("distributed", "dask")

CONNECT_SECONDS = 5
THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@contextmanager
def on_cluster(
    job: Job, folder: Path, workers: int | None, scheduler: str | None
) -> Iterator[Executor]:
    """Join `scheduler`, or start that many one-thread `workers` on this machine."""
    # Named for the run, so that a resumed client replaces the job that a killed one left behind.
    place = f"{socket.gethostname()}:{folder.resolve()}"
    name = f"deepxplore-{hashlib.sha256(place.encode()).hexdigest()[:16]}"
    with ExitStack() as stack:
        client = _client(scheduler or stack.enter_context(_local_cluster(workers)))
        stack.callback(client.close)
        try:
            client.register_plugin(job, name=name)
        except (TypeError, ImportError, pickle.PickleError) as error:
            raise UsageError(
                f"Cannot send the models to the cluster: {error}. Give them as files or "
                "factories, and install deepxplore_py for the scheduler and every worker."
            ) from error
        stack.callback(_withdraw, client, name)
        if not client.nthreads():
            tell(["The scheduler has no workers yet. The run starts when one joins."])
        yield partial(_execute, client, name)


def _execute(
    client: Any, name: str, shards: Iterable[tuple[int, Dataset]], advance: Callable[[int], None]
) -> Iterator[Shard]:
    """Dask itself gives the shards of a lost worker to another."""
    pending: deque[Any] = deque()

    def oldest() -> Shard:
        shard, steps = pending.popleft().result()
        advance(steps)
        return shard

    try:
        for number, seeds in shards:
            pending.append(client.submit(search, name, number, seeds, pure=False, priority=-number))
            # Enough to keep every worker busy, and no more, so that memory stays flat.
            while len(pending) > 2 * max(len(client.nthreads()), 1):
                yield oldest()
        while pending:
            yield oldest()
    except distributed.KilledWorker as error:
        raise RunError(
            "Several workers died on the same shard, most likely for want of memory. "
            "Give each more, then add --resume."
        ) from error
    except (CancelledError, OSError) as error:
        raise RunError(
            f"The cluster was lost ({error}). What was found is kept: add --resume."
        ) from error


def _client(address: Any) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {address}: {error}. "
            "Give the address that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from error


def _withdraw(client: Any, name: str) -> None:
    """Free the workers' copies of the models, if the cluster is still there."""
    if client.status == "running":
        with suppress(OSError, ValueError):
            client.unregister_worker_plugin(name)


@contextmanager
def _local_cluster(workers: int | None) -> Iterator[Any]:
    # Dask's own list has a malloc setting that makes every large tensor fault its pages in anew.
    environment: dict[str, Any] = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(THREAD_LIMITS, "1")
    }
    # Its web pages would answer anyone, so there are none.
    environment |= {f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")}
    require("cryptography", "dask")
    with (
        _same_environment(),
        dask.config.set(environment),
        # Without each of these addresses, Dask would listen on every interface.
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            # A key made for this run, so that no other user of the machine can send it code.
            security=True,
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _same_environment() -> Iterator[None]:
    """Dask sets the workers' variables in this process too, and leaves them so."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)

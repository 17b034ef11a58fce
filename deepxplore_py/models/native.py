"""Good manners for native runtimes that share a process and a terminal."""

import ctypes
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

_BANNER = re.compile(
    rb"WARNING: All log messages before absl|[IWE]\d{4} [\d:.]+ +\d+ \w+\.cc:\d+\]"
    rb"|INFO: Created TensorFlow Lite|To enable the following instructions"
)


@contextmanager
def without_banners() -> Iterator[None]:
    """Drop the start-up lines that no setting turns off. All else reaches stderr at the end."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not _BANNER.match(line))


def release_cores() -> None:
    """Stop torch's idle threads, which otherwise spin on the cores that another runtime needs.

    OMP_WAIT_POLICY does the same, but only if it is set before torch is imported.
    """
    _openmp("omp_pause_resource_all")(1)


@cache
def _openmp(name: str) -> Callable[[int], object]:
    """A function of the OpenMP library that torch links, or a stand-in where it has none."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, lambda _: None)

"""Torch's process-wide settings. The package sets what it needs for a call, and puts them back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from deepxplore_py.cores import yielding_cores


@contextmanager
def standard_modes() -> Iterator[None]:
    """Torch's defaults, whatever the caller has set: gradients, float32 and no autocast."""
    with ExitStack() as modes:
        for mode in (default_type(torch.float32), torch.inference_mode(False)):
            modes.enter_context(mode)
        modes.enter_context(torch.enable_grad())
        modes.enter_context(yielding_cores())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            modes.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def default_type(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN gives a recurrent layer no gradient in evaluation mode. Torch's own kernels do."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


@contextmanager
def exact_cuda() -> Iterator[None]:
    """Full float32 and repeatable kernels: TF32 keeps 10 bits, enough to flip a close label.

    Torch has an older and a newer set of flags for TF32. Reading the older, as `cudnn.flags` does,
    raises unless the two agree, and setting them overwrites the newer.
    """
    backends: Any = torch.backends
    cudnn = backends.cudnn
    newer = [cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]
    precisions = [owner.fp32_precision for owner in newer]
    kernels = cudnn.benchmark, cudnn.deterministic
    _set_precisions(newer, ["ieee"] * len(newer))
    matmul = torch.get_float32_matmul_precision()
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "ieee".
        allowed = True
    try:
        cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = False, False, True
        torch.set_float32_matmul_precision("highest")
        for owner in newer:
            owner.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = allowed, *kernels
        torch.set_float32_matmul_precision(matmul)
        _set_precisions(newer, precisions)


def _set_precisions(owners: Sequence[Any], precisions: Sequence[str]) -> None:
    for owner, precision in zip(owners, precisions, strict=True):
        owner.fp32_precision = "none"  # Where it can, it goes on following the backend's flag.
        if owner.fp32_precision != precision:
            owner.fp32_precision = precision

"""Torch's process-wide settings. The package sets what it needs for a call, and puts them back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def standard_modes() -> Iterator[None]:
    """Torch's defaults, whatever the caller has set: gradients, float32 and no autocast."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def exact_cuda() -> Iterator[None]:
    """Full float32 and repeatable kernels: TF32 keeps 10 bits, enough to flip a close label."""
    cudnn: Any = torch.backends.cudnn
    wanted = [
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cudnn.rnn, "fp32_precision", "ieee"),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ]
    before = [(owner, key, getattr(owner, key)) for owner, key, _ in wanted]
    try:
        for setting in wanted:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)

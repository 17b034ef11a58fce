"""Where proofs are worked out."""

import torch
from torch import Tensor

WITHOUT_FLOAT64 = {"mps"}


def exact_device(device: torch.device) -> torch.device:
    """Where float64 work on a device's tensors is done."""
    return torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device


def exact(x: Tensor) -> Tensor:
    """The same values in double precision, on a device that has it."""
    return x.to(exact_device(x.device)).to(torch.promote_types(x.dtype, torch.float64))

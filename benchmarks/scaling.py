"""A long run on more workers, and on a GPU."""

import time

import numpy as np
import torch

from benchmarks import published
from benchmarks.datasets import mnist
from benchmarks.recheck import sound_share
from benchmarks.scorecard import Scorecard, main, speed


def workers(card: Scorecard) -> None:
    """Wall time at default settings, with the start of the cluster."""
    seeds, seconds, findings = mnist("train"), [], []
    for count in (1, 2):
        start = time.perf_counter()
        run = card.generate(
            published.lenets(),
            seeds,
            constraints=["occlusion", "blackout"],
            certify="lipschitz",
            workers=count,
        )
        seconds.append(time.perf_counter() - start)
        findings.append((run.path / "findings.jsonl").read_bytes())
        card.note(f"{count} worker(s): {run.summary.found} findings in {seconds[-1]:.1f} s")
    card.check("the same findings", findings[0] == findings[1], "==", 1)
    card.check("speed of two workers over one", seconds[0] / seconds[1], ">=", 1.7)


def gpu(card: Scorecard) -> None:
    if not torch.cuda.is_available():
        card.note("skipped: there is no CUDA device")
        return
    card.note(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads")
    seeds, networks = mnist("train"), [published.lenet1(), published.lenet4(), published.lenet5()]
    card.generate(published.lenets(), seeds.take(slice(500)), device="cuda")  # Loads the kernels.
    for constraint in ("occlusion", "blackout", "lighting"):
        cpu, cuda = (
            card.generate(published.lenets(), seeds, constraints=constraint, device=device)
            for device in ("cpu", "cuda")
        )
        card.note(
            f"{constraint}: CPU {cpu.summary.rate:.1%} at {speed(cpu):.0f}/s; "
            f"GPU {cuda.summary.rate:.1%} "
            f"at {speed(cuda):.0f}/s, {cuda.manifest.seconds.total:.1f} s in all"
        )
        card.check("speed over the CPU", speed(cuda) / speed(cpu), ">=", 1)
        share = sound_share(cuda.path, networks, np.squeeze(seeds.x, 3))
        card.check("findings that recheck on the CPU", share, "==", 1)
    card.note(f"peak GPU memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


if __name__ == "__main__":
    main(workers, gpu)

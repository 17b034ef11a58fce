"""What a run's files, its report, replay and the pytest plugin cost.

Needs Playwright, and Chromium on PATH.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from playwright.sync_api import sync_playwright
from torch import nn

from benchmarks import published
from benchmarks.scorecard import Scorecard, main
from deepxplore_py import Run, augment, build_report, demo, load_data, open_run, replay
from deepxplore_py.runs.codec import encode

FINDINGS = 20_000
QUIET = "gpu", "quic", "background-networking", "component-update", "sync"


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def inflate(run: Run, relabel=lambda finding, number: finding) -> None:
    """Repeat a real run's findings up to FINDINGS, each with files of its own."""
    originals = run.findings
    with (run.path / "findings.jsonl").open("w") as lines:
        for number, old in zip(range(FINDINGS), itertools.cycle(originals), strict=False):
            files = {"file": f"inputs/copy{number}.png", "seed_file": f"seeds/copy{number}.png"}
            for key, name in files.items():
                os.link(run.path / getattr(old, key), run.path / name)
            new = relabel(replace(old, id=str(number), **files), number)
            lines.write(encode(new) + "\n")
    manifest = replace(run.manifest, summary=replace(run.summary, found=FINDINGS))
    (run.path / "run.json").write_text(encode(manifest))


def build_and_open(card: Scorecard, run: Run) -> None:
    path, seconds = timed(build_report, run.path)
    card.check(f"seconds to build with {FINDINGS:,} findings", seconds, "<=", 10)
    card.note(f"{path.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, start = browser.new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#findings canvas[width]")
        card.check("seconds to open, with pictures drawn", time.perf_counter() - start, "<=", 3)


def share_of_writing(card: Scorecard, run: Run) -> float:
    seconds, report = run.manifest.seconds, timed(build_report, run.path)[1]
    card.note(
        f"{run.summary.found:,} findings, certify={run.manifest.settings['certify']}: "
        f"files {seconds.write:.2f} s and report {report:.2f} s of {seconds.total + report:.2f} s"
    )
    return (seconds.write + report) / (seconds.total + report)


def writing(card: Scorecard) -> None:
    """With certificates off, as they only shrink the share."""
    test = load_data(published.data_dir() / "mnist" / "test.npz")
    run = card.generate(published.lenets(), test.take(slice(2500, 4500)))
    card.check("share of a run on files and the report", share_of_writing(card, run), "<=", 0.25)


def table(card: Scorecard) -> None:
    """The hard case: finding a row takes little longer than creating its two files."""
    models, rows = published.pdf_nets(), published.data_dir() / "pdf" / "contagio.npz"
    rules = Path(__file__).parents[1] / "constraints" / "pdf.toml"
    for certify in ("none", "lipschitz"):
        run = card.generate(models, rows, num_seeds=3000, constraints=rules, certify=certify)
        share = share_of_writing(card, run)
        card.check("share of a run on files and the report", share, "<=", 0.25)
    card.note(f"replayed in {timed(replay, run.path, models)[1]:.2f} s")
    card.note(f"made a training set in {timed(augment, run.path)[1]:.2f} s")


def digits(card: Scorecard) -> None:
    models = [demo.lenet1(), demo.lenet4(), demo.lenet5()]
    run = card.generate(models, demo.digits(), num_seeds=100, certify="lipschitz")
    inflate(run)
    build_and_open(card, run)
    result, seconds = timed(replay, open_run(run.path), models)
    card.check("share that still fails on replay", len(result.failing) / FINDINGS, "==", 1)
    card.note(f"replayed in {seconds:.1f} s")


def photos(card: Scorecard) -> None:
    """The worst case: grainy 224-pixel pictures, and every finding in a group of its own."""
    torch.manual_seed(0)
    models = [nn.Sequential(nn.AvgPool2d(28), nn.Flatten(), nn.Linear(192, 1000))]
    x = np.random.default_rng(0).integers(200, size=(8, 14, 14, 3)).repeat(16, 1).repeat(16, 2)
    x = (x + np.random.default_rng(1).integers(40, size=x.shape)).astype(np.uint8)
    options = {"task": "classify", "constraints": "linf:eps=0.1", "min_gap": 1e-4, "check": False}
    run = card.generate(models, x, **options)
    inflate(run, lambda f, number: replace(f, labels=[number % 1000], seed_labels=[number // 1000]))
    build_and_open(card, run)


def plugin(card: Scorecard) -> None:
    (card.scratch / "test_nothing.py").write_text("def test_nothing(): pass")
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def start(*arguments: str) -> float:
        command = [sys.executable, "-m", "pytest", "test_nothing.py", *arguments]
        options = {"cwd": card.scratch, "env": environment, "capture_output": True, "check": True}
        return timed(lambda: subprocess.run(command, **options))[1]

    added = [start("-p", "deepxplore_py.pytest_plugin") - start() for _ in range(21)]
    card.check("milliseconds added to a pytest start", 1000 * statistics.median(added), "<=", 20)


if __name__ == "__main__":
    main(writing, table, digits, photos, plugin)

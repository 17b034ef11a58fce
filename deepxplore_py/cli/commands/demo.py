from pathlib import Path

import click

from deepxplore_py.cli import options
from deepxplore_py.defaults import DEMO_DIGITS, DEMO_FOLDER


@click.command("demo")
@options.out(f"The run folder to write.  [default: {DEMO_FOLDER}]", required=False)
@options.device
def command(out: Path | None, device: str) -> None:
    """Try it on three small LeNets, with no download."""
    from deepxplore_py.workflows.demo import MODELS, run_demo

    models = "".join(f"-m {model} " for model in MODELS)
    click.echo(f"This is: deepxplore generate {models}--seeds {DEMO_DIGITS} --out DIR\n", err=True)
    click.echo(run_demo(out or DEMO_FOLDER, device=device))

from pathlib import Path

import click

from deepxplore_py.cli import options
from deepxplore_py.defaults import DEMO_DIGITS, DEMO_FOLDER


@click.command("demo")
@options.out(f"The run folder to write.  [default: {DEMO_FOLDER}]", required=False)
@options.device
def command(out: Path | None, device: str) -> None:
    """Search three small LeNets, then find a planted fault. No download."""
    from deepxplore_py.workflows.demo import COMPARED, MODELS, compare_demo, run_demo

    _announce("generate", MODELS)
    click.echo(run := run_demo(out or DEMO_FOLDER, device=device))
    click.echo()
    _announce("compare", COMPARED)
    click.echo(compare_demo(run, device=device))


def _announce(name: str, models: tuple[str, ...]) -> None:
    given = "".join(f"-m {model} " for model in models)
    click.echo(f"This is: deepxplore {name} {given}--seeds {DEMO_DIGITS} --out DIR\n", err=True)

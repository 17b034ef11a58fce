from pathlib import Path
from typing import Any

import click

from deepxplore_py.cli import options


@click.command("replay")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@options.models(required=False)
@click.option("--all", "list_all", is_flag=True, help="List every finding, not ten of each kind.")
@options.task
@options.device
@options.config
def command(list_all: bool, **arguments: Any) -> None:
    """Judge a run's findings again, and fail unless all are fixed.

    Without -m the recorded models are used, if they are unchanged files that hold no code.
    The exit status is 1 if a finding is not fixed or a model is broken; or else 2 if an input
    is damaged, or 3 if the run is unfinished.
    """
    from deepxplore_py.workflows.replay import replay

    result = replay(**arguments)
    click.echo(result.describe(None) if list_all else result)
    if not result.passed:
        failed = result.failing or result.drifted or result.faults
        raise SystemExit(1 if failed else 2 if result.damaged else 3)

from pathlib import Path
from typing import Any

import click

from deepxplore_py.cli import options


@click.command("replay")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@options.models(required=False)
@click.option("--all", "list_all", is_flag=True, help="List every finding, not ten of each kind.")
@options.device
@options.config
def command(list_all: bool, **arguments: Any) -> None:
    """Judge a run's findings again, and fail unless all are fixed.

    Without -m the recorded models are used, if they are unchanged files that hold no code.
    The exit status is 1 if a finding is not fixed, or else 2 if one's input is damaged.
    """
    from deepxplore_py.workflows.replay import replay

    result = replay(**arguments)
    click.echo(result.describe(None) if list_all else result)
    if not result.passed:
        raise SystemExit(1 if result.failing or result.drifted else 2)

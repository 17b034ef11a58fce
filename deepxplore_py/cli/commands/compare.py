import json
from typing import Any

import click

from deepxplore_py import defaults
from deepxplore_py.cli import options


@click.command("compare")
@options.models()
@options.data("--seeds", "Inputs that both models should get right")
@options.out("The run folder to write.")
@click.option(
    "--as",
    "relation",
    type=click.Choice(["build", "version"]),
    help="A build is meant to compute the same function; a version has other weights.  "
    "[default: worked out]",
)
@click.option(
    "--allow",
    metavar="P%",
    default=f"{defaults.ALLOW:.0%}",
    show_default=True,
    help="The share of the seeds that the candidate may lose.",
)
@options.constraints("The changes to compare them under, as for generate. Repeatable.")
@options.task
@options.judging
@options.running
@options.check
@options.reading
@options.seed
@options.device
@options.as_json
@options.config
def command(models: tuple[Any, ...], as_json: bool, **arguments: Any) -> None:
    """Say whether a candidate may replace its baseline, and if not, why.

    The first -m is the baseline, and the second the candidate. The exit status is 0 for faithful
    or no-worse, 1 for faulty or worse, and 3 for inconclusive.
    """
    if len(models) != 2:
        raise click.UsageError("Give two models: -m BASELINE -m CANDIDATE.")
    from deepxplore_py.workflows.compare import compare

    result = compare(models[0], models[1], **arguments)
    click.echo(json.dumps(result.as_json()) if as_json else result)
    raise SystemExit(result.status)

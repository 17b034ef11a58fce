import json
from typing import Any

import click

from deepxplore_py.cli import options
from deepxplore_py.defaults import ALPHA, METHODS, NORMS, SAMPLES, SIGMA


@click.command("certify")
@options.models()
@options.data("--inputs", "The inputs to certify")
@click.option(
    "--norm", type=click.Choice(NORMS, case_sensitive=False), default="l2", show_default=True
)
@click.option(
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    default="lipschitz",
    show_default=True,
    help="bounds adds linear bounds: slower, and far tighter for linf. "
    "smoothing takes any model, but certifies its smoothed classifier.",
)
@click.option(
    "--num-inputs",
    "count",
    type=click.IntRange(min=1),
    metavar="N",
    help="Certify a class-balanced sample.  [default: all]",
)
@click.option("--sigma", metavar="X", default=SIGMA, show_default=True, help="Noise (smoothing).")
@click.option(
    "--samples", metavar="N", default=SAMPLES, show_default=True, help="Votes (smoothing)."
)
@click.option(
    "--alpha", metavar="P", default=ALPHA, show_default=True, help="Chance of error (smoothing)."
)
@options.seed
@options.reading
@options.task
@options.check
@options.device
@options.as_json
@options.config
def command(as_json: bool, **settings: Any) -> None:
    """Prove a radius around each input, and find its margin."""
    from deepxplore_py.workflows.certify import certify_inputs

    result = certify_inputs(**settings)
    click.echo(json.dumps(result.to_json()) if as_json else str(result))

import json
from typing import TYPE_CHECKING, Any

import click

from deepxplore_py.cli import options
from deepxplore_py.defaults import CRITERIA, SECTIONS, TOP_K
from deepxplore_py.messages import printable

if TYPE_CHECKING:
    from deepxplore_py.workflows.coverage import ModelCoverage

_TITLES = {
    "nc": ("Neuron coverage at threshold {threshold:g}", "neurons"),
    "kmnc": ("{sections}-multisection neuron coverage", "sections"),
    "nbc": ("Neuron boundary coverage", "boundaries"),
    "snac": ("Strong neuron activation coverage", "neurons"),
    "tknc": ("Top-{top_k} neuron coverage", "neurons"),
}


@click.command("coverage")
@options.models()
@options.data("--inputs", "The inputs to measure")
@click.option(
    "--criterion",
    type=click.Choice(CRITERIA, case_sensitive=False),
    default="nc",
    show_default=True,
    help="Neuron coverage, or one of DeepGauge's criteria.",
)
@options.threshold
@options.data("--profile", "Inputs that set the ranges for kmnc, nbc and snac", required=False)
@click.option(
    "--sections", metavar="K", default=SECTIONS, show_default=True, help="Parts of a range (kmnc)."
)
@click.option(
    "--top-k", metavar="K", default=TOP_K, show_default=True, help="Neurons per layer (tknc)."
)
@options.task
@click.option("--regression", is_flag=True, help="The same as --task regress.")
@options.check
@options.reading
@options.device
@options.as_json
@options.config
def command(as_json: bool, **settings: Any) -> None:
    """Measure how much of each model some inputs exercise."""
    from deepxplore_py.workflows.coverage import measure_coverage

    result = measure_coverage(**settings)
    if as_json:
        click.echo(json.dumps({"models": [_record(model) for model in result.models]}))
        return
    title, unit = _TITLES[result.criterion]
    click.echo(f"{title.format(**settings)}, {result.inputs:,} input{'s' * (result.inputs > 1)}")
    width = max(len(model.name) for model in result.models)
    for model in result.models:
        counts = f"{model.covered:,} of {model.total:,} {unit}"
        apart = f" (constant neurons left out: {model.constant:,})" if model.constant else ""
        click.echo(f"  {printable(model.name):<{width}}  {model.share:6.1%}  {counts}{apart}")


def _record(model: "ModelCoverage") -> dict[str, Any]:
    record = {"name": model.name, "covered": model.covered, "total": model.total}
    return record if model.constant is None else record | {"constant": model.constant}

import math
import re
from typing import Any

import click

from deepxplore_py import defaults
from deepxplore_py.cli import options


class Allowance(click.ParamType):
    """A count of findings, or a percentage of the seeds: (count, share), one of them inf."""

    name = "N|P%"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[float, float]:
        match = re.fullmatch(r"([0-9]{1,18})|([0-9]*\.?[0-9]+) *%", str(value).strip())
        if not match:
            self.fail(f"{value} is neither a count nor a percentage such as 2%.", param, ctx)
        # Divided by 100, 0.7 would fall just short of 7 in 1,000.
        return (int(match[1]), math.inf) if match[1] else (math.inf, float(f"{match[2]}e-2"))


@click.command("generate")
@options.models()
@options.data("--seeds", "Inputs to start from")
@options.constraints(
    "What may change, such as lighting:max=0.3, occlusion:size=4x4 or lighting+blur. For images: "
    "lighting, occlusion, blackout, linf, contrast, blur, rotation, shift, fog, exposure, gamma, "
    "cast, grain, jpeg, motion, shadow, glare, dirt. For tables: features. For signals: gain, "
    "offset, noise, dropout, burst. Or a TOML file, or file.py:function. Repeatable.  "
    "[default: the first three for images, and all for tables and signals]"
)
@options.out("The run folder to write.")
@options.task
@options.running
@click.option(
    "--effort",
    type=click.Choice(defaults.EFFORTS),
    default="default",
    help="How long to try on each seed.",
)
@click.option(
    "--strategy", type=click.Choice(defaults.STRATEGIES), default="guided", show_default=True
)
@options.judging
@click.option("--opposite-signs", is_flag=True, help="Regression outputs must differ in sign too.")
@click.option(
    "--certify",
    type=click.Choice(defaults.CERTIFICATES),
    default="lipschitz",
    show_default=True,
    help="How to prove radii and verdicts. bounds proves more, and is slower.",
)
@click.option(
    "--max-findings",
    type=Allowance(),
    help="Exit with status 1 above this many findings, or this percentage of the seeds.",
)
@click.option(
    "--allow-natural",
    is_flag=True,
    help="Do not count seeds on which the models disagree as they are toward --max-findings.",
)
@options.check
@options.threshold
@click.option(
    "--coverage-target",
    type=float,
    metavar="P",
    help="Go on to save inputs that cover new neurons, up to this share of each model's.",
)
@click.option("--lambda1", type=float, metavar="X", help="paper: the weight of the chosen model.")
@click.option(
    "--lambda2",
    type=float,
    metavar="X",
    default=defaults.LAMBDA2,
    show_default=True,
    help="The weight of neuron coverage.",
)
@click.option("--step", type=float, metavar="X", help="paper: the step, in grey levels for images.")
@click.option(
    "--max-iterations", type=int, metavar="N", help="The most steps on each seed and constraint."
)
@options.reading
@options.seed
@options.device
@options.config
def command(
    max_findings: tuple[float, float] | None, allow_natural: bool, **arguments: Any
) -> None:
    """Search for inputs on which models disagree."""
    from deepxplore_py.pipeline.gate import Gate
    from deepxplore_py.reporting.summary import gate_failure
    from deepxplore_py.workflows.generate import generate

    run = generate(**arguments)
    click.echo(run)
    if max_findings is None:
        return
    gate = Gate.of(run, allow_natural=allow_natural)
    if gate.fails(count=max_findings[0], rate=max_findings[1]):
        click.echo(gate_failure(gate.objections, gate.findings))
        raise SystemExit(1)
    if gate.left:
        click.echo("Undecided: a gate does not pass on seeds that were not searched.")
        raise SystemExit(3)

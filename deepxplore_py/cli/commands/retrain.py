from typing import Any

import click

from deepxplore_py import defaults
from deepxplore_py.cli import options
from deepxplore_py.cli.config import ModelType


@click.command("retrain")
@options.models()
@click.option(
    "--baseline",
    type=ModelType(),
    help="A model to search beside the others, which stays as it is. It may be in any form.",
)
@options.data("--data", "Training data")
@options.constraints("The changes to train against, as for generate. Repeatable.")
@options.out("The folder for the new model files.")
@options.data(
    "--holdout",
    "What to measure on, in place of the test split or a tenth of --data",
    required=False,
)
@click.option(
    "--num-seeds",
    type=int,
    metavar="N",
    default=1000,
    show_default=True,
    help="Held-out samples to search from, before and after.",
)
@click.option(
    "--method",
    type=click.Choice(defaults.RETRAINING_METHODS),
    default="findings",
    show_default=True,
    help="pgd is adversarial training, oat its once-for-all form, and oats that at three widths. "
    "These three need -c linf.",
)
@click.option(
    "--rounds",
    type=int,
    metavar="N",
    help=f"Of search and fine-tuning.  [default: {defaults.ROUNDS}]",
)
@click.option(
    "--epochs",
    type=int,
    metavar="N",
    help=f"[default: 1 in each round; {defaults.ADVERSARIAL_EPOCHS} for pgd, oat and oats]",
)
@click.option(
    "--learning-rate",
    type=float,
    metavar="X",
    help="Of Adam.  [default: the highest, up to 0.003, that keeps accuracy in a trial]",
)
@options.check
@options.reading
@options.seed
@options.device
@options.config
def command(**arguments: Any) -> None:
    """Fine-tune copies of the models on findings, and compare."""
    from deepxplore_py.workflows.retrain import retrain

    click.echo(retrain(**arguments))

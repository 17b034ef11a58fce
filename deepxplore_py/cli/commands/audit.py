from typing import Any

import click

from deepxplore_py.cli import options
from deepxplore_py.cli.config import ModelType


@click.command("audit")
@options.models(several=False, required=False)
@options.data("--data", "Labelled training data")
@click.option(
    "--reference",
    type=ModelType(),
    multiple=True,
    help="A trusted model, to compare with the -m that was trained on the data. Without it, -m "
    "only gives the architecture.",
)
@click.option(
    "--probabilities",
    type=click.Path(),
    metavar="FILE",
    help="An .npy file of out-of-sample class probabilities that you have, a row for each sample.",
)
@click.option(
    "--embeddings",
    type=click.Path(),
    metavar="FILE",
    help="An .npy file of features from a pretrained model, a row for each sample.",
)
@options.out("The folder for suspects.csv and audit.html.")
@click.option("--clean", is_flag=True, help="Also copy the data without the flagged samples.")
@click.option(
    "--folds", type=int, metavar="N", default=3, show_default=True, help="Fresh copies to train."
)
@click.option(
    "--epochs",
    type=int,
    metavar="N",
    help="For each copy, in each of two rounds.  [default: 3, more for small data]",
)
@click.option("--learning-rate", type=float, metavar="X", help="Of Adam.  [default: 0.004]")
@options.reading
@options.seed
@options.device
@options.config
def command(models: tuple[Any, ...], reference: tuple[Any, ...], **arguments: Any) -> None:
    """Rank training samples by how likely their label is poisoned."""
    if len(models) > 1 or len(reference) > 1:
        raise click.UsageError(
            "An audit takes at most one -m, and one trusted model as --reference."
        )
    from deepxplore_py.workflows.audit import audit

    model, trusted = (next(iter(given), None) for given in (models, reference))
    click.echo(audit(model, reference=trusted, **arguments))

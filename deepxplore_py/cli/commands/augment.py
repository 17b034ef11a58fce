from pathlib import Path
from typing import Any

import click

from deepxplore_py.cli import options


@click.command("augment")
@click.argument("run", metavar="DIR", type=click.Path(path_type=Path))
@options.out("A new .npz file, or a new folder for images and their labels.", metavar="DATA")
@click.option(
    "--label",
    type=click.Choice(["seed", "vote"]),
    default="seed",
    show_default=True,
    help="seed: the seed's true label, or else the models' agreed answer on it. "
    "vote: the majority's answer on the finding; ties are left out.",
)
@click.option(
    "--format", metavar="NAME", help="How boxes are written: yolo or coco.  [default: yolo]"
)
def command(**arguments: Any) -> None:
    """Turn a run's findings into a labelled training set."""
    from deepxplore_py.workflows.augment import augment

    click.echo(augment(**arguments))

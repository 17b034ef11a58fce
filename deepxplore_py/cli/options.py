"""The options that several commands share. Each passes on the keyword that the API takes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from deepxplore_py.cli.config import DEFAULT_FILE, ClassesType, ModelType, read_defaults
from deepxplore_py.defaults import (
    AREA,
    CONFIDENCE,
    COSINE_TOLERANCE,
    MIN_GAP,
    OBJECT_GAP,
    THRESHOLD,
)

F = TypeVar("F", bound=Callable[..., Any])


def models(*, required: bool = True, several: bool = True) -> Callable[[F], F]:
    """-m, as `models`: a tuple of what `load_models` takes."""
    return click.option(
        "-m",
        "--model",
        "models",
        type=ModelType(),
        multiple=True,
        required=required,
        help="A model file or folder, file.py:factory, package.module:factory or hf:NAME, then "
        "its settings after commas: net.h5,range=255." + " Repeat for each model." * several,
    )


def data(flag: str, purpose: str, *, required: bool = True) -> Callable[[F], F]:
    """An option that names inputs, such as --seeds."""
    return click.option(
        flag,
        type=click.Path(),
        metavar="DATA",
        required=required,
        help=f"{purpose}: a folder of images, or an .npz, .npy or CSV file.",
    )


def constraints(purpose: str) -> Callable[[F], F]:
    """-c, as `constraints`: a tuple of what `load_constraints` takes."""
    return click.option(
        "-c", "--constraint", "constraints", multiple=True, metavar="CONSTRAINT", help=purpose
    )


def reading(command: F) -> F:
    """How DATA is read, as `size`, `classes`, `label_column` and `space`."""
    size = click.option(
        "--size", metavar="HxW", help="Resize and crop images to this size: 224, or 100x200."
    )
    classes = click.option(
        "--classes",
        type=ClassesType(),
        help="The models' class names in order: cat,dog or a text or JSON file.",
    )
    label_column = click.option(
        "--label-column",
        metavar="NAME",
        help="The CSV column of labels.  [default: label, class, target or y]",
    )
    space = click.option(
        "--space",
        metavar="KIND",
        help="What an array holds, where that is not evident: image, table or signal.",
    )
    return size(classes(label_column(space(command))))


def judging(command: F) -> F:
    """When two answers make a finding, as `min_gap`, `tolerance`, `confidence` and `area`."""
    min_gap = click.option(
        "--min-gap",
        type=float,
        metavar="P",
        help="How much each of two models must prefer its own label, or one an object, in "
        f"probability.  [default: {MIN_GAP}; detect: {OBJECT_GAP}]",
    )
    tolerance = click.option(
        "--tolerance",
        type=float,
        metavar="X",
        help="How far values may be apart, or embeddings in cosine distance.  "
        f"[embed: {COSINE_TOLERANCE}]",
    )
    confidence = click.option(
        "--confidence",
        type=float,
        metavar="P",
        help=f"The score from which a detector reports an object.  [default: {CONFIDENCE}]",
    )
    area = click.option(
        "--area",
        type=_share,
        metavar="P%",
        help=f"On how many of the pixels segmenters must disagree.  [default: {AREA:.0%}]",
    )
    return min_gap(tolerance(confidence(area(command))))


def _share(text: str | float) -> float:
    return float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)


def running(command: F) -> F:
    """As `num_seeds`, `time_limit`, `resume`, `workers` and `scheduler`."""
    for option in (
        click.option("--scheduler", metavar="URL", help="Search on this Dask cluster."),
        click.option("--workers", type=int, metavar="N", help="Search in N one-thread processes."),
        click.option("--resume", is_flag=True, help="Continue the run in --out."),
        click.option("--time-limit", metavar="TIME", help="Stop after about this long: 90s or 5m."),
        click.option("--num-seeds", type=int, metavar="N", help="Take a class-balanced sample."),
    ):
        command = option(command)
    return command


def out(purpose: str, *, required: bool = True, metavar: str = "DIR") -> Callable[[F], F]:
    return click.option(
        "--out", type=click.Path(path_type=Path), metavar=metavar, required=required, help=purpose
    )


def _use_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        ctx.default_map = read_defaults(path, ctx)


config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="[FILE]",
    is_flag=False,
    flag_value=DEFAULT_FILE,
    is_eager=True,
    expose_value=False,
    callback=_use_config,
    help=f"Take the options that are not given here from a TOML file; {DEFAULT_FILE} if bare.",
)
device = click.option(
    "--device", default="cpu", show_default=True, help="Where to compute: cpu, cuda or cuda:1."
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    show_default=True,
    help="The random seed. The same one gives the same result.",
)
threshold = click.option(
    "--threshold",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="T",
    default=THRESHOLD,
    show_default=True,
    help="The scaled value that a neuron must pass to be covered.",
)
task = click.option(
    "--task",
    metavar="TASK",
    help="What the outputs mean: classify, regress, multilabel, embed, detect, segment or "
    "file.py:YourTask.  [default: told from the models and the labels]",
)
check = click.option(
    "--check/--no-check", default=True, help="Stop first if accuracy or agreement is implausible."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")

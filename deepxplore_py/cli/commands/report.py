from pathlib import Path

import click


@click.command("report")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Rebuild a run folder's report.html, and print its path."""
    from deepxplore_py.workflows.report import build_report

    click.echo(build_report(folder))

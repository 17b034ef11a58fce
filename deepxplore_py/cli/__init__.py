"""The `deepxplore` command."""

import atexit
import gc
import importlib
import pkgutil
from typing import Any

import click

from deepxplore_py.cli import commands
from deepxplore_py.errors import DeepXploreError
from deepxplore_py.messages import printable


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{commands.__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DeepXploreError as error:
            raise _BadInput("\n".join(map(printable, str(error).split("\n")))) from error
        except KeyboardInterrupt as interrupt:
            # Click would exit with 1, which here means that a gate failed.
            click.echo(" ".join(["\nInterrupted.", *getattr(interrupt, "__notes__", [])]), err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="deepxplore-py")
def main() -> None:
    """Find realistic inputs on which neural networks disagree. Start with `deepxplore demo`."""
    # On its way out, Python would spend a quarter of a second looking for garbage in torch.
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each
    # batch faults its memory in anew, which takes a tenth of a small model's time.
    bytes(31 << 20)

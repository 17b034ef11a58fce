"""What the package says while it works: notes through `logging`, and a progress bar."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import click

logger = logging.getLogger("deepxplore_py")


def printable(line: str) -> str:
    """With control characters spelt out, so that a name cannot forge lines or steer a terminal."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def tell(notes: Iterable[str]) -> None:
    """Pass on what the user should know. As warnings, they show without any logging set up."""
    for note in notes:
        logger.warning("Note: %s", printable(note))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal. Gives a function to call with each number done."""
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        length=total, label=printable(label), file=sys.stderr, hidden=hidden, show_pos=True
    ) as bar:
        yield bar.update

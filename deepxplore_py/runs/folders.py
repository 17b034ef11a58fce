"""Where results may go: never over anything, and never among the inputs."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepxplore_py.errors import RunError


def require_free(folder: Path, source: object, *, ignoring: Collection[str] = ()) -> None:
    """`source` is what the command reads, if that is a path."""
    with reporting(folder):
        is_path = isinstance(source, str | os.PathLike)
        if is_path and folder.resolve().is_relative_to(Path(str(source)).resolve()):
            raise RunError(
                f"{folder} lies within {source}, which is only read. Choose another --out."
            )
        if folder.exists() and (
            not folder.is_dir() or any(path.name not in ignoring for path in folder.iterdir())
        ):
            raise RunError(f"{folder} is not an empty folder. Choose a new one for --out.")


@contextmanager
def new_folder(out: str | os.PathLike[str], source: object = None) -> Iterator[Path]:
    """Claim a new or empty folder before the work starts. If nothing comes of it, none is left."""
    folder = Path(out)
    require_free(folder, source)
    with reporting(folder):
        existed = folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise RunError(f"Cannot write to {folder}: permission denied. Choose another --out.")
    try:
        yield folder
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def reporting(
    path: Path, fix: Callable[[], str] = lambda: "Choose another --out."
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise RunError(f"Cannot write {error.filename or path}: {cause}. {fix()}") from error

"""Where results go: never over anything or among the inputs, and whole or not at all."""

import io
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock

from deepxplore_py.errors import RunError

LOCK, DRAFTS = ".lock", ".draft-"


@contextmanager
def drafts(folder: Path, *, replace: bool = False) -> Iterator[Path]:
    """A scratch folder whose contents move into `folder` once the block has ended well.

    A link that stands in the way is replaced, never followed.
    """
    with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=folder) as scratch:
        yield Path(scratch)
        for draft in sorted(Path(scratch).iterdir()):
            if not replace:
                _require_absent(folder / draft.name)
            draft.replace(folder / draft.name)


@contextmanager
def whole(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Where to write a file or a folder so that it appears at `path` whole, or not at all."""
    with reporting(path):
        if not replace:
            _require_absent(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafts(path.parent, replace=replace) as scratch:
            yield scratch / path.name


def write_with(save: Callable[[Any, IO[bytes]], None], value: Any, path: str | Path) -> None:
    """Save through memory. Torch's writers report a full disk as if the value were at fault."""
    buffer = io.BytesIO()
    save(value, buffer)
    Path(path).write_bytes(buffer.getbuffer())


def _require_absent(path: Path) -> None:
    if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
        path.rmdir()
    if os.path.lexists(path):
        raise RunError(f"{path} exists, and is never overwritten. Choose another --out.")


def require_free(folder: Path, source: object = None, *, ignoring: Collection[str] = ()) -> None:
    """`source` is what the command reads, if that is a path."""
    with reporting(folder):
        is_path = isinstance(source, str | os.PathLike)
        if is_path and folder.resolve().is_relative_to(Path(str(source)).resolve()):
            raise RunError(
                f"{folder} lies within {source}, which is only read. Choose another --out."
            )
        leftovers = (LOCK, DRAFTS, *ignoring)
        if folder.exists() and (
            not folder.is_dir() or not all(p.name.startswith(leftovers) for p in folder.iterdir())
        ):
            raise RunError(f"{folder} is not an empty folder. Choose a new one for --out.")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the one writer of a folder."""
    lock = filelock.FileLock(folder / LOCK)
    with reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise RunError(f"Another process is writing {folder}. Wait for it to end.") from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / LOCK).unlink()


@contextmanager
def new_folder(out: str | os.PathLike[str], source: object = None) -> Iterator[Path]:
    """Claim a new or empty folder before the work starts. If nothing comes of it, none is left."""
    folder = Path(out)
    require_free(folder, source)
    existed = folder.exists()
    try:
        with claimed(folder):
            require_free(folder)  # Another process may have filled it meanwhile.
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
        named = path if DRAFTS in str(error.filename) else error.filename or path
        raise RunError(f"Cannot write {named}: {cause}. {fix()}") from error

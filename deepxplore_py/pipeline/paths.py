"""Paths as a run folder holds them. People share run folders, so no path names its user."""

import os
from pathlib import Path

from deepxplore_py.models import ModelSpec


def portable(path: str | os.PathLike[str], folder: Path) -> str:
    """From the folder that holds the run folder, or from ~ if that would spell out the home."""
    # A link keeps its own name, since the ending of that tells what the file is.
    path = Path(path).absolute().parent.resolve() / Path(path).name
    base, home = folder.resolve().parent, Path.home().resolve()
    if home != home.parent and path.is_relative_to(home) and not base.is_relative_to(home):
        return Path("~", path.relative_to(home)).as_posix()
    if path.drive != base.drive:
        return str(path)
    relative = Path(os.path.relpath(path, base)).as_posix()
    return f"./{relative}" if relative.startswith(("-", "~")) else relative


def portable_spec(spec: str | None, folder: Path) -> str | None:
    if spec is None:
        return None
    return str(ModelSpec.parse(spec).with_paths(lambda path: portable(path, folder)))


def without_home(text: str) -> str:
    """For a message of the user's own code, which may quote any path."""
    home = str(Path.home())
    return text.replace(home + os.sep, "~" + os.sep) if len(home) > 1 else text

"""Keep the start-up banners of native runtimes off the user's terminal."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BANNER = re.compile(
    rb"WARNING: All log messages before absl|[IWE]\d{4} [\d:.]+ +\d+ \w+\.cc:\d+\]"
    rb"|INFO: Created TensorFlow Lite|To enable the following instructions"
)
_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""TensorFlow reads them as it starts. Without the second it takes all of a GPU's memory."""
_STDERR = threading.RLock()


@contextmanager
def without_banners() -> Iterator[None]:
    """Drop the start-up lines that no setting turns off. All else reaches stderr at the end."""
    sys.stderr.flush()
    with _STDERR, tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        unset = {key: value for key, value in _SETTINGS.items() if key not in os.environ}
        os.environ.update(unset)
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
            for key, value in unset.items():
                if os.environ.get(key) == value:
                    del os.environ[key]
            held.seek(0)
            stderr.writelines(line for line in held if not _BANNER.match(line))

"""The paths that users give for output."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import OptionError, output_error
from .._text import PathLike


def output_path(given: PathLike) -> Path:
    """Raises now for a path that plainly cannot be written, so that no work is done in vain."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise OptionError(f"the output must be a path; got {given!r}")
    with writing(path := Path(os.path.expanduser(given))):
        nearest = next(part for part in (path, *path.absolute().parents) if part.exists())
        if nearest.is_dir() == (nearest is path):
            number = errno.EISDIR if nearest is path else errno.ENOTDIR
            raise OSError(number, os.strerror(number))
        if nearest is not path and not os.access(nearest, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes a system error one of ours, which names `path` and not some temporary file."""
    try:
        yield
    except OSError as error:
        raise output_error(error.errno, error.strerror or str(error), str(path)) from error

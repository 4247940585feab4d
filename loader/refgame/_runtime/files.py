"""Writes files: the user's output, whole or not at all, and nameless ones in `$TMPDIR`."""

import errno
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import BinaryIO

from .._errors import OptionError, ReadFault, output_error
from .._text import PathLike


def output_path(given: PathLike) -> Path:
    """Raises now for a path that plainly cannot be written, so that no work is done in vain."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fspath(given):
        raise OptionError(f"the output must be a path; got {given!r}")
    path = Path(os.path.expanduser(given))
    with writing(path):
        if path.is_dir():
            raise _system_error(errno.EISDIR)
        if not path.exists():
            nearest = next(parent for parent in path.absolute().parents if parent.exists())
            if not nearest.is_dir():
                raise _system_error(errno.ENOTDIR)
            if not os.access(nearest, os.W_OK):
                raise _system_error(errno.EACCES)
    return path


def _system_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes a system error one of ours, which names `path` and not some temporary file."""
    try:
        yield
    except OSError as error:
        raise output_error(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """What is written replaces `path` at the end. If `durable`, it is on the disk by then."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def nameless_file(owner: object, action: str) -> tuple[FileIO, int]:
    """A file that closes with its owner, and the bytes that it may take: half of what is free."""
    try:
        file = tempfile.TemporaryFile(buffering=0, prefix="refgame-")  # noqa: SIM115
    except OSError as error:  # Whatever went wrong, the user's data is not at fault.
        raise ReadFault(f"cannot {action} to $TMPDIR: {error.strerror}") from error
    weakref.finalize(owner, file.close)
    return file, shutil.disk_usage(tempfile.gettempdir()).free // 2

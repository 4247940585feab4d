"""Tells a fault of the machine, which may pass, from a fault of a file, which stays.

A bad file may be skipped, and that changes a seed's games. So a shortage of memory or descriptors,
or a failing mount, must never be taken for one.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import OptionError, OutOfMemory, ReadFault, RefgameError, ResourceError

# Error numbers that blame the file itself. A library's own `OSError` has the number `None`.
_ABOUT_THE_FILE = frozenset(
    {None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
    | {errno.EACCES, errno.EPERM}
)
# OpenCV, torch, DALI, pyarrow and their codecs tell of a failed allocation only in words.
_NO_MEMORY = re.compile(
    r"bad_alloc|(out of|not enough|insufficient) memory|(can't|cannot|failed to) allocate"
    r"|failed to launch worker thread|can't start new thread",
    re.IGNORECASE,
)


def lacks_memory(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, ValueError | RefgameError):
        return False  # These may quote a file's name, which could hold any words.
    return bool(_NO_MEMORY.search(str(error)))


def is_passing(error: BaseException) -> bool:
    """Whether the machine caused the error, so that it may pass."""
    if lacks_memory(error):
        return True
    return isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE


def raise_if_passing(error: BaseException, action: str) -> None:
    """Raises `ResourceError` if the machine caused the error. `action` is like "read a.jpg"."""
    if isinstance(error, ResourceError | OptionError):
        raise error
    cause: BaseException | None = error
    while cause and not is_passing(cause):
        cause = cause.__cause__
    if cause and lacks_memory(cause):
        raise OutOfMemory(f"not enough memory to {action}") from error
    if isinstance(cause, OSError):
        raise ReadFault(f"cannot {action} just now: {cause.strerror}") from error


@contextmanager
def passing_faults(action: str) -> Iterator[None]:
    """Turns the machine's faults into `ResourceError`, and lets all other errors through."""
    try:
        yield
    except Exception as error:
        raise_if_passing(error, action)
        raise


def mode_of(path: str, name: str = "", *, follow_links: bool = True) -> int:
    """The file's type bits, or 0 if there is none. `os.path.exists` would hide a passing fault."""
    try:
        return os.stat(path, follow_symlinks=follow_links).st_mode
    except (OSError, ValueError) as error:
        raise_if_passing(error, f"look at {name or path}")
        return 0


def require_mounted(root: str) -> None:
    """A lost mount leaves no folder or an empty one, so that each file would seem deleted."""
    try:
        with passing_faults("list the data set's folder"), os.scandir(root) as entries:
            is_present = any(entries)
    except (FileNotFoundError, NotADirectoryError):
        is_present = False
    except PermissionError:  # One may be allowed to enter a folder but not to list it.
        is_present = True
    if not is_present:
        raise ReadFault("the data set's folder is gone or empty: is it still mounted?")

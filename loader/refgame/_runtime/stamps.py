"""Tells whether a file has changed, without reading it.

Size and times are not enough: files that were unpacked together can share all three, and renaming
their folders swaps them without touching either. The inode tells those apart. But some mounts
number their files anew each time, and a cache from refgame 0.1 has no inodes. So another inode
counts as a change only if something on the way to the file may have been renamed meanwhile.
"""

import ctypes
import os
import stat
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_SECOND = 10**9
# File times come from a clock that ticks every few milliseconds, or on some disks every 2 s.
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_NEVER = 2**63 - 1
# From Linux's statx(2): the flags, and where its reply holds the time of birth.
_AT_FDCWD, _STATX_BTIME, _BIRTH_OFFSET = -100, 0x800, 80


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike `modified`, no program can set this back."""
    inode: int = 0

    def is_settled(self, now: int | None = None) -> bool:
        """Whether any later write is sure to give another stamp."""
        age = (time.time_ns() if now is None else now) - self.changed
        return abs(age) > (_FINE_TICK if self.changed % _SECOND else _COARSE_TICK)


MISSING = Stamp(-1, 0, 0)


class Version(NamedTuple):
    """One state of a record. A source that is no file needs only the text."""

    text: str
    """Changes whenever the record may have."""
    inode: int = 0
    moved_at: Callable[[], int] = int
    """The latest time at which another file may have taken this one's place."""

    def was_seen(self, inode: int, at: int) -> bool:
        """Whether this is what had the same text and that inode at that time."""
        return inode == self.inode or self.moved_at() <= at


def stamp_of(file: int | str | os.PathLike[str]) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return MISSING
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino & _NEVER)


def file_clock() -> int:
    """A time that is before that of any change from now on."""
    return time.time_ns() - _FINE_TICK


def wait_a_tick() -> None:
    time.sleep(1.1 * _FINE_TICK / _SECOND)


def first_written(path: os.PathLike[str]) -> int:
    """When the file was made, or where that is not recorded, when it was last written."""
    modified, reply = stamp_of(path).modified, ctypes.create_string_buffer(256)
    with suppress(AttributeError):  # Only Linux has this call, and Python does not offer it.
        ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, reply)
    seconds, nanoseconds = struct.unpack_from("qI", reply, _BIRTH_OFFSET)
    return min(modified, int(seconds * _SECOND + nanoseconds) or modified)


class Renames:
    """Finds when a path under `root` may last have been led to another file."""

    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root)
        self._known: dict[str, int] = {}

    def latest(self, path: str) -> int:
        folder = os.path.dirname(path)
        if folder == path:
            return 0
        if (known := self._known.get(path)) is not None:
            return known
        try:
            own, latest = os.lstat(path), self.latest(folder)
            if stat.S_ISREG(own.st_mode):  # Renaming a file changes its own stamp.
                return latest
            # A rename changes both what it moves and the folder that receives it.
            moved = min(own.st_ctime_ns, os.stat(folder).st_ctime_ns)
            if stat.S_ISLNK(own.st_mode):
                os.stat(path)  # Raises for a loop.
                target = os.path.join(os.path.realpath(folder), os.readlink(path))
                moved = max(moved, self.latest(target))
            elif own.st_ctime_ns == own.st_mtime_ns and self._is_above_root(path):
                moved = 0  # These are always busy, and this one's last change was to its entries.
        except OSError:
            return _NEVER
        if os.path.isdir(path):
            self._known[path] = max(latest, moved)
        return max(latest, moved)

    def _is_above_root(self, folder: str) -> bool:
        return not f"{os.path.realpath(folder)}{os.sep}".startswith(self._root + os.sep)


def file_version(path: str | os.PathLike[str], stamp: Stamp | None = None) -> Version | None:
    """With the inode in its text, as no root is known under which to look for renames."""
    stamp = stamp or stamp_of(path)
    if not stamp.is_settled():
        wait_a_tick()
    if stamp == MISSING or not stamp.is_settled():
        return None
    return Version("\0".join(map(str, (os.fspath(path), *stamp))))

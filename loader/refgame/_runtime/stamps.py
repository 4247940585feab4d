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
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from .._arrays import Flags, Hashes, Ints

SECOND = 10**9
# File times come from a clock that ticks every few milliseconds, or on some disks every 2 s.
_FINE_TICK = SECOND // 50
_COARSE_TICK = 2 * SECOND
_LARGEST_INT64 = 2**63 - 1
# From Linux's statx(2): two arguments, and where its reply holds the time of birth.
AT_FDCWD = -100
_STATX_BTIME = 0x800
_BIRTH_OFFSET = 80
_MOUNTS = Path("/proc/self/mountinfo")


class Stamp(NamedTuple):
    """What the file system says of a file. Times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    """Unlike `modified`, no program can set this back."""
    inode: int = 0

    def is_settled(self, now: int | None = None) -> bool:
        """Whether any later write is sure to give another stamp."""
        age = (time.time_ns() if now is None else now) - self.changed
        has_whole_seconds = self.changed % SECOND == 0
        return abs(age) > (_COARSE_TICK if has_whole_seconds else _FINE_TICK)


MISSING = Stamp(-1, 0, 0)


class Version(NamedTuple):
    """One state of a record. A source that is no file needs only the text."""

    text: str
    """Changes whenever the record may have."""
    inode: int = 0
    moved_at: Callable[[], int] = lambda: 0
    """The latest time at which another file may have taken this one's place."""


class Versions(NamedTuple):
    """The versions of many records, as arrays. Their texts are hashed."""

    keys: Hashes
    """Names one version of one record. It is 0 for a record that has no version."""
    seeds: Hashes
    """Seeds the checksum of a row, so that it passes only as that record's."""
    inodes: Ints
    moved_at: Callable[[int], int]
    """As a `Version`'s, for a place in these arrays."""

    @classmethod
    def of(cls, versions: Sequence[Version | None]) -> "Versions":
        known = [version or Version("") for version in versions]
        inodes = np.array([version.inode for version in known], np.int64)
        keys, seeds = hash_texts([version.text for version in known])
        keys[[version is None for version in versions]] = 0
        return cls(keys, seeds, inodes, lambda place: known[place].moved_at())

    def were_seen(self, places: Ints, inodes: Ints, times: Ints) -> Flags:
        """Whether these are the same files as ones with equal keys that had `inodes` at `times`."""
        is_same: Flags = inodes == self.inodes[places]
        for doubt in np.flatnonzero(~is_same).tolist():
            is_same[doubt] = self.moved_at(int(places[doubt])) <= times[doubt]
        return is_same


def hash_texts(texts: Sequence[str]) -> tuple[Hashes, Hashes]:
    """The upper and the lower half of each text's XXH3-128."""
    digests = [xxhash.xxh3_128_digest(text.encode("utf-8", "surrogateescape")) for text in texts]
    halves = np.frombuffer(b"".join(digests), ">u8")
    return halves[::2].astype(np.uint64), halves[1::2].astype(np.uint64)


def are_settled(changed: Ints) -> Flags:
    """`Stamp.is_settled`, for many times of change."""
    ticks = np.where(changed % SECOND == 0, _COARSE_TICK, _FINE_TICK)
    is_settled: Flags = np.abs(time.time_ns() - changed) > ticks
    return is_settled


def stamp_of(file: int | str | os.PathLike[str]) -> Stamp:
    try:
        status = os.stat(file)
        size = status.st_size
        # A mounted bucket has no real folders, so their times stay as files come and go.
        if stat.S_ISDIR(status.st_mode) and _is_fuse(status.st_dev):
            size = _hash_of_names(file)
    except OSError:
        return MISSING
    inode = status.st_ino & _LARGEST_INT64  # Stamps are kept in arrays of signed integers.
    return Stamp(size, status.st_mtime_ns, status.st_ctime_ns, inode)


@cache
def _is_fuse(device: int) -> bool:
    """Whether a program stands in for this file system, as gcsfuse and s3fs do on Linux."""
    try:
        mounts = _MOUNTS.read_text(errors="replace")
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    for mount in mounts.split("\n"):
        place, _, kind = mount.partition(" - ")
        if kind.startswith(("fuse ", "fuse.")) and place.split()[2] == number:
            return True
    return False


def _hash_of_names(folder: int | str | os.PathLike[str]) -> int:
    names = "/".join(sorted(os.listdir(folder)))
    return xxhash.xxh3_64_intdigest(os.fsencode(names)) & _LARGEST_INT64


def file_version(path: str | os.PathLike[str], stamp: Stamp | None = None) -> Version | None:
    """The version of a file that may lie anywhere, or `None` if it is missing or still changing.

    The inode is part of its text, as there is no root under which to look for renames.
    """
    stamp = stamp or stamp_of(path)
    if not stamp.is_settled():
        wait_a_tick()
    if stamp == MISSING or not stamp.is_settled():
        return None
    return Version("\0".join(map(str, (os.fspath(path), *stamp))))


def file_clock() -> int:
    """A time that is before that of any change from now on."""
    return time.time_ns() - _FINE_TICK


def wait_a_tick() -> None:
    """Lets the stamps of files that were just written settle."""
    time.sleep(1.1 * _FINE_TICK / SECOND)


def first_written(path: os.PathLike[str]) -> int:
    """When the file was made, or where that is not recorded, when it was last written."""
    modified = stamp_of(path).modified
    reply = ctypes.create_string_buffer(256)
    with suppress(AttributeError):  # Only Linux has this call, and Python does not offer it.
        ctypes.CDLL(None).statx(AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, reply)
    seconds, nanoseconds = struct.unpack_from("qI", reply, _BIRTH_OFFSET)
    born: int = seconds * SECOND + nanoseconds
    return min(born, modified) if born else modified


class Renames:
    """Finds when a path under `root` may last have been led to another file."""

    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root)
        self._known: dict[str, int] = {}

    def latest(self, path: str) -> int:
        """The time of the last rename along the path. If that is unknown, it is far ahead."""
        folder = os.path.dirname(path)
        if folder == path:
            return 0
        if path in self._known:
            return self._known[path]
        try:
            own = os.lstat(path)
            latest = self.latest(folder)
            if stat.S_ISREG(own.st_mode):  # Renaming a file changes its own stamp.
                return latest
            latest = max(latest, self._moved_at(path, own))
        except OSError:
            return _LARGEST_INT64
        if os.path.isdir(path):
            self._known[path] = latest
        return latest

    def _moved_at(self, path: str, own: os.stat_result) -> int:
        """When a folder, or a link or its target, may last have been put in its place."""
        folder = os.path.dirname(path)
        # A rename changes both what it moves and the folder that receives it.
        moved = min(own.st_ctime_ns, os.stat(folder).st_ctime_ns)
        if stat.S_ISLNK(own.st_mode):
            os.stat(path)  # Raises for a loop of links.
            target = os.path.join(os.path.realpath(folder), os.readlink(path))
            return max(moved, self.latest(target))
        # Folders above the data, such as /tmp, gain and lose entries all the time. Equal times
        # show that the last change was of that kind, and no rename.
        if own.st_ctime_ns == own.st_mtime_ns and self._is_above_root(path):
            return 0
        return moved

    def _is_above_root(self, folder: str) -> bool:
        return not f"{os.path.realpath(folder)}{os.sep}".startswith(self._root + os.sep)

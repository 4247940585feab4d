"""Lets processes that fill one cache entry keep out of each other's work."""

import os
from contextlib import suppress
from pathlib import Path


class Claims:
    """A lock on one byte of an empty file for each piece of work. It ends with its process.

    Claims only save time, so without a file, or where it cannot be locked, each one is granted.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._file: int | None = None
        if path:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def take(self, number: int) -> bool:
        return self._file is None or self._lock(self._file, number, os.F_TLOCK)

    def drop(self, number: int) -> None:
        if self._file is not None:
            self._lock(self._file, number, os.F_ULOCK)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    @staticmethod
    def _lock(file: int, byte: int, command: int) -> bool:
        try:
            os.lseek(file, byte, os.SEEK_SET)
            os.lockf(file, command, 1)
        except (BlockingIOError, PermissionError):  # Another process holds it.
            return False
        except OSError:  # This file system has no locks.
            return True
        return True

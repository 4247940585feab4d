"""Reads cached rows in place, so that all processes on a node share their pages."""

import ctypes
import fcntl
import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._arrays import Flags, Ints
from .._system.stamps import Stamp, stamp_of


class MappedRows:
    """The rows that passed their checksums since the file last changed.

    Reading a mapped file that someone has cut short ends the process with SIGBUS, and one that
    someone overwrites gives wrong pixels. So each use holds a Linux read lease, which makes any
    writer wait, and finds the file's stamp unchanged. Otherwise rows are copied and checked.
    """

    def __init__(self, path: Path, records: int, row_shape: tuple[int, ...]) -> None:
        self._path, self._records, self._row_shape = path, records, row_shape
        self._state: tuple[Stamp, Ints, torch.Tensor] | None = None
        self._can_lease: bool | None = None if hasattr(fcntl, "F_SETLEASE") else False

    @property
    def is_usable(self) -> bool:
        """Leases need a local file that the user owns."""
        if self._can_lease is None:
            with self._lease():
                pass
        return self._can_lease is not False

    def holds(self, records: Ints) -> Flags:
        state = self._state
        return state[1][records] >= 0 if state else np.zeros(len(records), bool)

    def add(self, file: int, stamp: Stamp, records: Ints, slots: list[int]) -> None:
        """Notes rows that were checked in the open file, which had this stamp before."""
        if not self.is_usable:
            return
        if not (state := self._state) or state[0] != stamp:
            try:
                rows = self._map(file, stamp.size)
            except (OSError, ValueError):
                return
            state = self._state = (stamp, np.full(self._records, -1, np.int64), rows)
        state[1][records] = np.where(np.array(slots) < len(state[2]), slots, -1)

    @contextmanager
    def pinned(self) -> Iterator[tuple[torch.Tensor, Ints] | None]:
        """The rows and each record's slot, if they are safe to read inside this block."""
        state = self._state
        with self._lease() as file:
            if state and file is not None and stamp_of(file) == state[0]:
                yield state[2], state[1]
            else:
                self._state = None
                yield None

    @contextmanager
    def _lease(self) -> Iterator[int | None]:
        file, leased = -1, False
        try:
            file = os.open(self._path, os.O_RDONLY)
            # The kernel tells of a waiting writer by a signal. This one is ignored by default.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            leased = self._can_lease = True
        except (BlockingIOError, FileNotFoundError):  # Someone is writing, or has cleared it.
            pass
        except OSError:
            self._can_lease = False
        try:
            yield file if leased else None
        finally:
            if leased:
                with suppress(OSError):  # Closing would not do, if a fork has copied the file.
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            if file >= 0:
                os.close(file)

    def _map(self, file: int, size: int) -> torch.Tensor:
        mapped = np.frombuffer(mmap.mmap(file, size, access=mmap.ACCESS_READ), np.uint8)
        # torch takes only memory that claims to be writable. Kernels never write to their rows.
        memory: Any = (ctypes.c_uint8 * size).from_address(mapped.ctypes.data)
        memory.owner = mapped
        row_bytes = int(np.prod(self._row_shape))
        whole = np.frombuffer(memory, np.uint8, size - size % row_bytes)
        return torch.from_numpy(whole.reshape(-1, *self._row_shape))

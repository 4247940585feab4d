"""Makes it safe to read a file through a memory map."""

import fcntl
import os
import signal
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from .._system.stamps import stamp_of


class Lease:
    """Makes any writer of a file wait while threads of this process are reading it, and only then.

    Reading a mapped file that someone has cut short ends the process with SIGBUS, and one that
    someone overwrites gives wrong rows. Linux grants leases on the user's own local files.
    """

    def __init__(self, path: Path) -> None:
        self.file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.file)
        self.stamp, self.process = stamp_of(self.file), os.getpid()
        self._readers, self._lock = 0, threading.Lock()

    def is_current(self) -> bool:
        # A forked child would share the lease, and so could end it under its parent.
        return self.process == os.getpid() and stamp_of(self.file) == self.stamp

    def acquire(self) -> bool:
        """Fails once the file has changed, or while someone wants to write to it."""
        with suppress(OSError, AttributeError), self._lock:  # Other systems lack the constants.
            if self._readers:
                is_held = fcntl.fcntl(self.file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
            elif is_held := self.process == os.getpid():
                # The kernel tells of a waiting writer by a signal. This one is ignored by default.
                fcntl.fcntl(self.file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                if not (is_held := self.is_current()):
                    fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self._readers += is_held
            return is_held
        return False

    def release(self) -> None:
        with self._lock, suppress(OSError):
            self._readers -= 1
            if not self._readers:
                fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_UNLCK)

"""Makes it safe to read a file through a memory map."""

import fcntl
import os
import signal
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from ..._runtime.locks import Lock, track
from ..._runtime.stamps import stamp_of


class Lease:
    """Makes any writer of a file wait while threads of this process are reading it, and only then.

    Reading a mapped file that someone has cut short ends the process with SIGBUS, and one that
    someone overwrites gives wrong rows. Linux grants leases on the user's own local files.
    """

    def __init__(self, path: Path) -> None:
        self.file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.file)
        self.stamp = stamp_of(self.file)
        self.process = os.getpid()
        self._readers: set[int] = set()
        self._lock = Lock()
        track(self)

    def is_current(self) -> bool:
        # A forked child would share the lease, and so could end it under its parent.
        return self.process == os.getpid() and stamp_of(self.file) == self.stamp

    def acquire(self) -> bool:
        """Fails once the file has changed, or while someone wants to write to it."""
        if self.process != os.getpid():
            return False
        with suppress(OSError, AttributeError), self._lock:  # Other systems lack the constants.
            is_first = not self._readers
            self._readers.add(threading.get_ident())  # First, so that `let_go` can undo the rest.
            if is_first:
                # The kernel tells of a waiting writer by a signal. This one is ignored by default.
                fcntl.fcntl(self.file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                is_held = True
            else:
                # Once a writer waits, the kernel reports the lease as ending.
                is_held = fcntl.fcntl(self.file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
            if is_held and self.is_current():
                return True
        self.let_go()
        return False

    def let_go(self) -> None:
        """Ends this thread's reading, if it has begun any."""
        with self._lock:
            if self._readers == {threading.get_ident()} and self.process == os.getpid():
                with suppress(OSError, AttributeError):
                    fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self._readers.discard(threading.get_ident())

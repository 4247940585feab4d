"""The unit of work in filling a store."""

import logging
import traceback
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from .._arrays import Ints
from .._errors import DataError, ServiceError
from .._kernels.located import LocatedRows
from .._runtime.locks import Lock
from .._runtime.threads import Backlog


class Outcome(NamedTuple):
    rows: LocatedRows
    """Where each record's row is now: in a tier, or in a buffer that only the task holds."""
    errors: dict[int, str]


class FillTask:
    """Gets a few rows, on whichever thread comes to it first: a helper, or one that needs them."""

    def __init__(self, records: Ints, fill: Callable[[Ints], Outcome]) -> None:
        self.records = records
        self.outcome: Outcome | None = None
        self._fill = fill
        self._lock = Lock()
        # As text, since an exception's frames would keep the task and its buffers alive.
        self._first_failure: tuple[str, str] | None = None

    def try_now(self) -> None:
        """Does the work, unless another thread is at it."""
        if not self.outcome and self._lock.acquire(blocking=False):
            try:
                self.wait()
            finally:
                self._lock.release()

    def wait(self) -> Outcome:
        """Waits for a thread that is at it, and does the work if none has succeeded."""
        if self.outcome:
            return self.outcome
        with self._lock:
            try:
                self.outcome = self.outcome or self._fill(self.records)
            except Exception as error:
                self._explain(error)
                raise
            return self.outcome

    def _explain(self, error: Exception) -> None:
        """A second try may fail only because the first broke something, such as a GPU's context."""
        self._first_failure = self._first_failure or (repr(error), traceback.format_exc())
        summary, trace = self._first_failure
        if summary != repr(error):
            error.add_note(f"An earlier try at these rows had failed with:\n{trace}")


def help_with(reference: "weakref.ref[FillTask]", writes: Backlog) -> None:
    # A task that no batch wants any more is gone. After an error, whoever waits for the task tries
    # it again, and so gets the error in their own thread.
    task = reference()
    if not task:
        return
    try:
        task.try_now()
    except (DataError, ServiceError):
        pass
    except Exception:
        _log_once(traceback.format_exc())
    writes.help()  # Now, while the rows are still in this core's cache.


@lru_cache(maxsize=16)
def _log_once(trace: str) -> None:
    # A broken GPU may stop the trainer's own code before anyone waits for the task.
    logging.getLogger("refgame").warning("a helper thread of refgame failed:\n%s", trace)

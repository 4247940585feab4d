"""Runs the CPU kernel's machine code on several threads."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial

from ..._compiler import I64, LOADS_KEEP_ORDER, Function
from ..._runtime.buffers import fresh_pages
from ..._runtime.forks import LIBRARIES
from ..._runtime.workers import Workers
from ..located import RowBlock, RowsChanged

FIELDS = ("count", "out", "addresses", "draws", "claimed", "finished", "following", "code")
_POLLS_BEFORE_SLEEP = 200
# A helper must return to Python now and then, to let a fork or the disk cache's writer in.
_MOST_JOBS_IN_A_CHAIN = 64
_STEADY = nullcontext()
_by_thread = threading.local()


class Job(ctypes.Structure):
    """What the machine code is to write: `count` outputs, the i-th from the row at `addresses[i]`.

    Any number of threads may run the `code` on one job. They count the outputs that they have
    `claimed` and `finished` here, and each call returns `finished`. A helper then goes on to the
    `following` job, if there is one.
    """

    _fields_ = [(name, ctypes.c_int64) for name in FIELDS]

    def prepare(
        self, code: Callable[..., int], room_bytes: int, guard: RowBlock, memory: object
    ) -> None:
        """`memory` owns all that the job points to, and is held until the job is finished."""
        self.code = ctypes.c_void_p.from_buffer(code).value  # type: ignore[arg-type]
        self._run = code
        self._room_bytes = room_bytes
        self._guard = guard if guard.can_change else _STEADY
        self._memory = memory
        self._followers: list[Job] = []
        self._place = 1

    def follow(self, previous: "Job") -> None:
        """Lets the helpers on that job go straight on to this one, if they have all it needs."""
        is_alike = previous._guard is self._guard and previous._room_bytes == self._room_bytes
        is_open = previous.finished < previous.count and previous._place < _MOST_JOBS_IN_A_CHAIN
        if is_alike and is_open:
            self._place = previous._place + 1
            previous._followers.append(self)  # Two threads may each add one, and both must live.
            previous.following = ctypes.addressof(self)

    def help_out(self, run_chain: Callable[..., int]) -> None:
        if self.claimed < self.count:
            with suppress(RowsChanged), self._guard:
                run_chain(ctypes.addressof(self), _room(self._room_bytes))

    def finish(self) -> None:
        """Writes what no helper has claimed, and waits for the rest."""
        # On Arm, only the machine code's atomic read makes the helpers' stores visible.
        if self.finished < self.count or not LOADS_KEEP_ORDER:
            with self._guard:
                polls = 0
                # Helpers are near the end, so polling is quicker than being woken.
                while self._run(ctypes.addressof(self), _room(self._room_bytes)) < self.count:
                    polls += 1
                    if polls > _POLLS_BEFORE_SLEEP:
                        time.sleep(1e-5)
        self._memory = None


class Crew:
    """Helper threads that go from job to job in machine code.

    One that returned to Python between two batches would find the GIL held by the trainer, and
    would sleep until the trainer's next call into machine code.
    """

    def __init__(self, helpers: int) -> None:
        self._workers = Workers(helpers, "refgame-assemble")
        self._run_chain = _compile_chain()
        self._latest: Callable[[], Job | None] = lambda: None

    def offer(self, job: Job, most_helpers: int) -> None:
        helpers = min(self._workers.count, most_helpers)
        if helpers < 1:
            return
        previous = self._latest()
        # On Arm, a helper might see the link before the job's own fields.
        if previous is not None and LOADS_KEEP_ORDER:
            job.follow(previous)
        self._latest = weakref.ref(job)
        # The link may have come too late, or the job may have use for more helpers.
        for _ in range(helpers):
            self._workers.offer(partial(job.help_out, self._run_chain))

    def stop(self) -> None:
        self._workers.stop()


def offset_of(field: str) -> int:
    return int(getattr(Job, field).offset)


@cache
def _compile_chain() -> Callable[..., int]:
    """It takes the address of a chain's first `Job`, and that of the thread's scratch memory."""
    with LIBRARIES.entry():
        code = Function(arguments=2)
        first, room = code.arguments
        with code.linked(first, offset_of("following")) as job:
            (job + offset_of("code")).load(I64).call(job, room)
        return code.compile(first)


def _room(size: int) -> int:
    """The address of this thread's scratch memory."""
    if not size:
        return 0
    if len(getattr(_by_thread, "room", ())) < size:
        _by_thread.room = fresh_pages(size)
    return int(_by_thread.room.ctypes.data)

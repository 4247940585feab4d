"""Runs the compiled CPU kernel on several threads."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from ..._compiler import LOADS_KEEP_ORDER
from ..._runtime.buffers import BufferPool, fresh_pages
from ..._runtime.limits import cpu_cache_bytes
from ..._runtime.locks import cached_property
from ..._runtime.workers import Workers
from ..devices.device import HOST
from ..kernel import Finish, Kernel, KernelInput, Output
from ..located import RowsChanged
from .augment import CACHE_LINE
from .code import Job, can_stream, compile_kernel, room_bytes

# Less than this is written sooner than a helper thread can wake up.
_BYTES_PER_THREAD = 1 << 20
# An output this large would not stay in the CPU's caches. So it is streamed past them, which saves
# loading each cache line just to overwrite it.
_STREAM_FROM_BYTES = min(cpu_cache_bytes() // 6, 8 << 20)
# Small batches are written several steps at a time, into one buffer. A user who keeps one of them
# keeps that whole buffer alive, so it is bounded.
_BYTES_PER_RUN, _STEPS_PER_RUN = 8 << 20, 16
# Writing is bound by memory, and each thread takes the GIL to start.
_MOST_THREADS = 16
_POLLS_BEFORE_SLEEP = 200
_by_thread = threading.local()


class CpuKernel(Kernel):
    """Machine code for this very output, which the caller and helper threads run together."""

    name = "simd"

    def __init__(self, output: Output, threads: int, buffers: BufferPool | None = None) -> None:
        super().__init__(output, HOST, buffers)
        self._helpers = Workers(min(threads, _MOST_THREADS) - 1, "refgame-assemble")
        self._streaming = compile_kernel(output, can_stream(output))
        self._room_bytes = room_bytes(output)

    @cached_property
    def _cached(self) -> Callable[..., int]:
        """The version with plain stores. Large batches never need it, so it is compiled late."""
        return compile_kernel(self.output, False)

    def start(self, given: KernelInput, step: int = 0, *, is_early: bool = False) -> Finish:
        return self._start_into(given, step, self._allocate(given), is_early)

    def _room(self) -> int:
        """The address of this thread's scratch memory."""
        if not self._room_bytes:
            return 0
        if len(getattr(_by_thread, "room", ())) < self._room_bytes:
            _by_thread.room = fresh_pages(self._room_bytes)
        return int(_by_thread.room.ctypes.data)

    def steps_per_run(self, count: int) -> int:
        size = count * math.prod(self.output.shape) * self.output.dtype.itemsize
        return min(_BYTES_PER_RUN // size, _STEPS_PER_RUN) if size <= 2 * _BYTES_PER_THREAD else 1

    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        self._start_into(given, step, out, is_early=False)()

    def _start_into(
        self, given: KernelInput, step: int, out: torch.Tensor, is_early: bool
    ) -> Finish:
        count, size, address, guard = given.count, out.nbytes, out.data_ptr(), given.guard
        job = Job(count, address, *[at + step * pace for at, pace in given.upload.host_pointers])
        job.memory = (given, out)  # It must outlive every thread that follows the job's pointers.
        is_streamed = size >= _STREAM_FROM_BYTES and address % CACHE_LINE == 0
        code = self._streaming if is_streamed else self._cached

        def help_out() -> None:
            if job.claimed < count:
                with suppress(RowsChanged), guard:
                    code(ctypes.addressof(job), self._room())

        def finish() -> torch.Tensor:
            # On Arm, only the machine code's atomic read makes the helpers' stores visible.
            if job.finished < count or not LOADS_KEEP_ORDER:
                with guard:
                    polls = 0
                    # Helpers are near the end, so polling is quicker than being woken.
                    while code(ctypes.addressof(job), self._room()) < count:
                        polls += 1
                        if polls > _POLLS_BEFORE_SLEEP:
                            time.sleep(1e-5)
            return self._arranged(out)

        shares = size // _BYTES_PER_THREAD
        if not is_early:
            shares -= 1  # The caller is about to take one itself.
        for _ in range(min(self._helpers.count, shares)):
            self._helpers.offer(help_out)
        return finish

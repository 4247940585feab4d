"""Makes a job of each tensor that the CPU kernel is to write."""

import math
from collections.abc import Callable

import torch

from ..._runtime.buffers import BufferPool
from ..._runtime.limits import cpu_cache_bytes
from ..._runtime.locks import cached_property
from ..devices.device import HOST
from ..kernel import Finish, Kernel, KernelInput, Output
from .augment import CACHE_LINE
from .code import can_stream, compile_kernel, room_bytes
from .jobs import Crew, Job

# Less than this is written sooner than a helper thread can wake up.
_BYTES_PER_THREAD = 1 << 20
# An output this large would not stay in the CPU's caches. So it is streamed past them, which saves
# loading each cache line just to overwrite it.
_STREAM_FROM_BYTES = min(cpu_cache_bytes() // 8, 8 << 20)
# Small batches are written several steps at a time, into one buffer. A user who keeps one of them
# keeps that whole buffer alive, so it is bounded.
_BYTES_PER_RUN = 8 << 20
_STEPS_PER_RUN = 16
# Writing is bound by memory, and each thread takes the GIL to start.
_MOST_THREADS = 16


class CpuKernel(Kernel):
    """Machine code for this very output, which the caller and helper threads run together."""

    name = "simd"

    def __init__(self, output: Output, threads: int, buffers: BufferPool | None = None) -> None:
        super().__init__(output, HOST, buffers)
        self._crew = Crew(min(threads, _MOST_THREADS) - 1)
        self._streaming = compile_kernel(output, can_stream(output))
        self._room_bytes = room_bytes(output)

    @cached_property
    def _cached(self) -> Callable[..., int]:
        """The version with plain stores. Large batches never need it, so it is compiled late."""
        return compile_kernel(self.output, False)

    def start(self, given: KernelInput, step: int = 0, *, is_early: bool = False) -> Finish:
        return self._start_into(given, step, self._allocate(given), is_early)

    def share_helpers(self, other: Kernel) -> None:
        if isinstance(other, CpuKernel):
            self._crew = other._crew

    def release(self) -> None:
        super().release()
        self._crew.stop()

    def steps_per_run(self, count: int) -> int:
        size = count * math.prod(self.output.shape) * self.output.dtype.itemsize
        return min(_BYTES_PER_RUN // size, _STEPS_PER_RUN) if size <= 2 * _BYTES_PER_THREAD else 1

    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        self._start_into(given, step, out, is_early=False)()

    def _start_into(
        self, given: KernelInput, step: int, out: torch.Tensor, is_early: bool
    ) -> Finish:
        size = out.nbytes
        address = out.data_ptr()
        is_streamed = size >= _STREAM_FROM_BYTES and address % CACHE_LINE == 0
        code = self._streaming if is_streamed else self._cached
        inputs = [start + step * pace for start, pace in given.upload.host_pointers]
        job = Job(given.count, address, *inputs)
        job.prepare(code, self._room_bytes, given.guard, memory=(given, out))

        def finish() -> torch.Tensor:
            job.finish()
            return self._arranged(out)

        shares = size // _BYTES_PER_THREAD
        if not is_early:
            shares -= 1  # The caller is about to take one itself.
        self._crew.offer(job, shares)
        return finish

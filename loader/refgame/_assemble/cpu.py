"""Runs the compiled CPU kernel on several threads."""

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from .._pixels import Pixels
from .._system.devices import CPU
from .._system.limits import cpu_cache_bytes
from .._system.workers import Workers
from .cpu_code import CACHE_LINE, Job, can_stream, compile_kernel
from .kernel import Kernel, Part

# A smaller share is written before another thread has woken up.
_BYTES_PER_THREAD = 1 << 20
# An output this large leaves the caches anyway, and streaming it saves reading it first.
_STREAM_FROM_BYTES = min(cpu_cache_bytes() // 6, 8 << 20)
_POLLS_BEFORE_SLEEP = 200


class CpuKernel(Kernel):
    name = "simd"

    def __init__(self, pixels: Pixels, threads: int) -> None:
        super().__init__(pixels, CPU)
        self._helpers = Workers(threads - 1, "refgame-assemble")
        self._streaming = compile_kernel(pixels, can_stream(pixels))

    @cached_property
    def _cached(self) -> Callable[[int], int]:
        """Compiled only when needed, which gives large batches an earlier start."""
        return compile_kernel(self.pixels, False)

    def write(self, parts: Sequence[Part], out: torch.Tensor, params: torch.Tensor | None) -> None:
        self._start(parts, out, params, helpers=out.nbytes // _BYTES_PER_THREAD - 1)()

    def begin(
        self, parts: Sequence[Part], shape: tuple[int, ...], params: torch.Tensor | None
    ) -> Callable[[], torch.Tensor]:
        out = self._allocate(shape)
        finish = self._start(parts, out, params, helpers=out.nbytes // _BYTES_PER_THREAD)
        return lambda: self._channels_first(finish())

    def _start(
        self, parts: Sequence[Part], out: torch.Tensor, params: torch.Tensor | None, helpers: int
    ) -> Callable[[], torch.Tensor]:
        if parts[0].places is None:
            rows, indices, _ = parts[0]
            base, stride = rows.data_ptr(), rows.stride(0)
        else:
            indices, base, stride = _addresses(parts), 0, 1
        count, size, address = indices.numel(), out.nbytes, out.data_ptr()
        job = Job(count, base, stride, indices.data_ptr(), address)
        if params is not None:
            job.params = params.data_ptr()
        stream = size >= _STREAM_FROM_BYTES and address % CACHE_LINE == 0
        code = self._streaming if stream else self._cached

        # The default keeps the memory alive for a helper, even if nobody waits for the result.
        def work(_in_use: object = (parts, indices, out, params)) -> int:
            return code(ctypes.addressof(job))

        def finish() -> torch.Tensor:
            polls = 0
            # Helpers are at most one image from the end, so polling is quicker than being woken.
            while work() < count:
                if (polls := polls + 1) > _POLLS_BEFORE_SLEEP:
                    time.sleep(1e-5)
            return out

        for _ in range(min(self._helpers.count, helpers)):
            self._helpers.offer(work)
        return finish


def _addresses(parts: Sequence[Part]) -> torch.Tensor:
    addresses = np.empty(sum(part.slots.numel() for part in parts), np.int64)
    for rows, slots, places in parts:
        assert places is not None
        addresses[places.numpy()] = rows.data_ptr() + rows.stride(0) * slots.numpy()
    return torch.from_numpy(addresses)

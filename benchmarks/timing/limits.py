"""How fast this machine can write memory at all."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import torch

import refgame as rg
from refgame._compiler import I32, Function
from refgame._runtime.buffers import fresh_pages
from refgame._runtime.limits import default_threads

from .measure import Seconds
from .workload import Trainer

_BYTES_PER_THREAD, _LANES = 128 << 20, 16


class StreamingLimit:
    """Streaming stores of a constant on all threads, which skip the caches and read nothing.

    A call writes many batches' worth, so that waking the threads does not count. On a GPU it is
    the device's `fill_`.
    """

    def __init__(self, device: torch.device) -> None:
        threads = default_threads()
        self.nbytes = threads * _BYTES_PER_THREAD
        self._pool, self._write = ThreadPoolExecutor(threads), _compile()
        self._memory = torch.from_numpy(fresh_pages(self.nbytes)).to(device).view(threads, -1)

    def __call__(self) -> None:
        if self._memory.is_cuda:
            self._memory.view(torch.float32).fill_(1)
        else:
            list(self._pool.map(self._write, [part.data_ptr() for part in self._memory]))
            assert self._memory[:, -4].eq(1).all()

    def seconds_for(self, batch: rg.Batch, times: Seconds) -> Seconds:
        """The times of calls, scaled to the bytes of that batch."""
        share = (batch.sender.nbytes + batch.candidates.nbytes) / self.nbytes
        return [seconds * share for seconds in times]


def _compile() -> Callable[..., int]:
    code = Function()
    start = code.arguments[0]
    ones = start.like(1).to(I32).spread(_LANES)
    with code.each(_BYTES_PER_THREAD, 4 * _LANES) as at:
        (start + at).store(ones, streaming=True)
    code.finish_streaming()
    return code.compile(start)


def fill_limit(batch: rg.Batch) -> Trainer:
    """`fill_` on buffers of the batch's size: the yardstick for batches that fit the CPU's cache.

    There are two sets, as for any loader, since the trainer still holds one.
    """
    buffers = [(batch.sender.clone(), batch.candidates.clone()) for _ in range(2)]
    fills: Iterator[object] = ((a.fill_(1), b.fill_(1)) for a, b in cycle(buffers))
    return Trainer(fills)

"""Brings a batch's rows to where an accelerator's kernel can read them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._runtime.threads import Ahead
from .._runtime.workers import Workers
from .devices.accelerator import Accelerator
from .devices.device import HOST
from .kernel import Finish, Kernel, KernelInput
from .located import LocatedRows, PassingBlock

# Enough for any number type, and for a kernel's widest load.
_ALIGNMENT = 16


class _Staged(NamedTuple):
    """One step whose rows are all on the device, or on their way there."""

    given: KernelInput
    arrays: list[torch.Tensor]
    """Its addresses and any draws, which travel behind the rows."""


class Stager:
    """Stands before an accelerator's kernel, and is started like one.

    `copier` gathers the rows that lie on the host straight into a pinned buffer. One copy takes
    them to the device, along with the batch's addresses and draws. A helper does both during the
    trainer's step. The launch is left to the finishing call, since the trainer may have changed
    streams by then.
    """

    def __init__(self, device: Accelerator, kernel: Kernel, copier: Kernel) -> None:
        self.device = device
        self._kernel = kernel
        self._copier = copier
        self._helper = Workers(1, "refgame-stage")

    def start(self, given: KernelInput, step: int = 0, *, is_early: bool = False) -> Finish:
        if not given.has_host_rows:
            return partial(self.launch, given, step)
        send = partial(self._send, given, step)
        staged = Ahead(send, self._helper).result if is_early else send
        return lambda: self._launch_staged(staged())

    def release(self) -> None:
        self._helper.stop()
        self._copier.release()

    def launch(self, given: KernelInput, step: int) -> torch.Tensor:
        """The tensor of a step whose rows are all on the device."""
        # Its rows were all sent before they were located, so once for each stream is enough.
        stream = self.device.stream_id()
        if stream != given.readable_on:
            self.device.before_reading([block.rows for block in given.rows.blocks])
            given.readable_on = stream
        out = self._kernel.run(given, step)
        if given.has_passing_rows:
            self.device.keep_pace()
        return out

    def _launch_staged(self, staged: _Staged) -> torch.Tensor:
        staged.given.upload.adopt(staged.arrays)
        return self.launch(staged.given, 0)

    def _send(self, given: KernelInput, step: int) -> _Staged:
        device = self.device
        addresses = given.rows.addresses[step, None].copy()
        draws = None if given.draws is None else given.draws[step, None]
        on_host = [block for block in given.rows.blocks if block.is_on_host]
        on_device = [block for block in given.rows.blocks if not block.is_on_host]
        is_staged = np.ones(addresses.shape, bool)
        for block in on_device:
            is_staged &= ~block.holds(addresses)
        distinct, slots = np.unique(addresses[is_staged], return_inverse=True)

        shape = (len(distinct), on_host[0].rows.shape[1])
        size = shape[0] * shape[1]
        arrays: list[NDArray[Any]] = [addresses] if draws is None else [addresses, draws]
        places = _places_after(size, arrays)
        end = places[-1].stop
        with device.as_current():
            buffer = device.pinned_buffers.take(end)
        memory = device.allocate(len(buffer))  # Its few sizes let the allocator reuse them.

        if size:
            wanted = KernelInput(HOST, LocatedRows(distinct[None], on_host))
            self._copier.write(wanted, 0, buffer[:size].view(shape))
        block = PassingBlock(memory[:size].view(shape))
        addresses[is_staged] = block.addresses(slots)
        views = []
        for array, place in zip(arrays, places, strict=True):
            buffer.numpy()[place] = array.ravel().view(np.uint8)
            views.append(memory[place].view(torch.from_numpy(array).dtype).view(array.shape))
        device.send(memory[:end], buffer)
        rows = LocatedRows(addresses, [*on_device, block])
        return _Staged(KernelInput(device, rows, draws), views)


def _places_after(start: int, arrays: Sequence[NDArray[Any]]) -> list[slice]:
    """The bytes for each array, side by side."""
    places = []
    for array in arrays:
        start += -start % _ALIGNMENT
        places.append(slice(start, start + array.nbytes))
        start += array.nbytes
    return places

"""Brings a batch's rows to where an accelerator's kernel can read them."""

import numpy as np
import torch

from .devices.accelerator import Accelerator
from .devices.bundle import Bundle
from .devices.device import HOST
from .kernel import Finish, Kernel, KernelInput
from .located import LocatedRows, RowBlock


class Stager:
    """Stands before an accelerator's kernel, and is started like one.

    `copier` gathers the rows that lie on the host straight into a pinned buffer. One copy takes
    them to the device, along with the batch's addresses and draws. All that touches a stream is
    left to the finishing call, since the trainer may have changed streams by then.
    """

    def __init__(self, device: Accelerator, kernel: Kernel, copier: Kernel) -> None:
        self._device, self._kernel, self._copier = device, kernel, copier

    def start(self, given: KernelInput, step: int = 0, *, is_early: bool = False) -> Finish:
        if any(block.is_on_host for block in given.rows.blocks):
            return self._stage(given, step, is_early)
        return lambda: self._launch(given, step)

    def _launch(self, given: KernelInput, step: int) -> torch.Tensor:
        # Its rows were all sent before they were located, so once for each stream is enough.
        if (stream := self._device.stream_id()) != given.readable_on:
            self._device.before_reading([block.rows for block in given.rows.blocks])
            given.readable_on = stream
        return self._kernel.start(given, step)()

    def _stage(self, given: KernelInput, step: int, is_early: bool) -> Finish:
        device, addresses = self._device, given.rows.addresses[step, None].copy()
        draws = None if given.draws is None else given.draws[step, None]
        on_host = [block for block in given.rows.blocks if block.is_on_host]
        on_device = [block for block in given.rows.blocks if not block.is_on_host]
        is_staged = np.ones(addresses.shape, bool)
        for block in on_device:
            is_staged &= (addresses < block.start) | (addresses >= block.start + block.rows.nbytes)
        distinct, slots = np.unique(addresses[is_staged], return_inverse=True)

        shape = (len(distinct), on_host[0].rows.shape[1])
        size = shape[0] * shape[1]
        bundle = Bundle([addresses] if draws is None else [addresses, draws], start=size)
        buffer = device.pinned_buffer(bundle.end)
        wanted = KernelInput(HOST, LocatedRows(distinct[None], on_host))
        gather = self._copier.start_into(wanted, 0, buffer[:size].view(shape), is_early)

        def finish() -> torch.Tensor:
            if size:
                gather()
            memory = device.allocate(bundle.end)
            block = RowBlock(memory[:size].view(shape), is_on_host=False)
            addresses[is_staged] = block.addresses(slots)
            bundle.write(buffer)
            device.send(memory, buffer)
            staged = KernelInput(device, LocatedRows(addresses, [*on_device, block]), draws)
            staged.upload.adopt(bundle.views(memory))
            device.before_reading([memory, *(kept.rows for kept in on_device)])
            return self._kernel.start(staged)()

        return finish

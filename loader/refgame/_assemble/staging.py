"""Brings a batch's host rows to an accelerator."""

import numpy as np

from .._device.device import HOST
from .._rows.located import LocatedRows, RowBlock
from .kernel import Kernel, KernelInput


def staged(given: KernelInput, step: int, kernel: Kernel, copier: Kernel) -> KernelInput:
    """One step's input with all of its rows on the device. `copier` gathers those on the host."""
    device, addresses = kernel.device, given.rows.addresses[step, None].copy()
    on_host = [block for block in given.rows.blocks if block.is_on_host]
    blocks = [block for block in given.rows.blocks if not block.is_on_host]
    if found := [places for _, places, _ in LocatedRows(addresses, on_host).by_block()]:
        places = np.concatenate(found)
        distinct, slots = np.unique(addresses.flat[places], return_inverse=True)
        rows = copier.start(KernelInput(HOST, LocatedRows(distinct[None], on_host)))()
        blocks.append(RowBlock(device.upload(rows.numpy())[0], is_on_host=False))
        addresses.flat[places] = blocks[-1].addresses(slots)
    draws = None if given.draws is None else given.draws[step, None]
    return KernelInput(device, LocatedRows(addresses, blocks), draws)

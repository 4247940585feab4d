"""The one route from records to a tensor."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError
from .._kernels.choose import make_kernel
from .._kernels.devices.accelerator import Accelerator
from .._kernels.devices.device import HOST, Device
from .._kernels.kernel import Draws, Kernel, KernelInput, Output
from .._kernels.located import LocatedRows, RowType
from .._kernels.staging import Stager
from .._pixels import Pixels, for_kernel
from .._runtime.buffers import BufferPool
from .pending import Changed, Order, Pending, PendingLaunch, PendingTensor, parts_of
from .store import Store

# Whoever takes just one batch of a pass should not pay for a run of them.
_STEPS_ALONE = 2
# Helpers may have got all other rows of a plan ready, whose steps then need no requests.
_STEPS_BETWEEN_LOOKS = 16
Transform = Callable[[torch.Tensor], torch.Tensor]


class Gatherer:
    """Joins a store to a kernel: it has records' rows located, and writes them as one tensor."""

    def __init__(
        self,
        store: Store,
        output: Output,
        device: Device,
        threads: int,
        buffers: BufferPool | None = None,
    ) -> None:
        self.store = store
        self.device = device
        self._changes: list[Transform] = []
        if device is not device.base:
            self._changes.append(device.deliver)
        if isinstance(output, Pixels):
            if output.augment and output.augment.transform:
                self._changes.append(partial(_transformed, output.augment.transform))
            output = for_kernel(output)

        self.kernel = make_kernel(output, device.base, threads, buffers)
        self.writer: Kernel | Stager = self.kernel
        if isinstance(device, Accelerator):
            copier = make_kernel(RowType((store.producer.row_type.nbytes,)), HOST, threads)
            self.writer = Stager(device, self.kernel, copier)

    def submit(self, records: Ints, draws: Draws = None) -> Pending:
        """Starts on a tensor of `[*records.shape, ...]`."""
        order = self._order(records[None], None if draws is None else draws[None])
        return self._changed(PendingTensor(order))

    def submit_each(self, records: Ints, draws: Draws = None) -> Iterator[Pending]:
        """`submit` for each of `records[i]` in turn. Rows at hand are located once for all."""
        order = self._order(records, draws)
        rows = self.store.locate(order.records)
        tensors = self._at_hand(order, rows) if rows.addresses.all() else self._requested(order)
        return map(self._changed, tensors) if self._changes else tensors

    def release(self) -> None:
        """Lets go of all memory but the rows that are kept. It can still be used afterwards."""
        self.store.release()
        self.writer.release()
        self.device.drop_buffers()

    def _order(self, records: Ints, draws: Draws) -> Order:
        return Order(self.store, self.writer, self.store.producer.holders_of(records), draws)

    def _changed(self, pending: Pending) -> Pending:
        for change in self._changes:
            pending = Changed(pending, change)
        return pending

    def _requested(self, order: Order) -> Iterator[Pending]:
        store, _, records, draws = order
        together = store.steps_per_request(records[0].size)
        for first in range(0, len(records), together):
            if first and first % _STEPS_BETWEEN_LOOKS == 0:
                rows = store.locate(records[first:])
                if rows.addresses.all():
                    rest = self._order(records[first:], None if draws is None else draws[first:])
                    yield from self._at_hand(rest, rows)
                    return
            requests = store.request_together(list(records[first : first + together, None]))
            if first == 0 and together < len(records):
                _held_until_the_end = store.check_ahead(records[together:])
            for step, request in enumerate(requests, first):
                yield PendingTensor(order, step, request)

    def _at_hand(self, order: Order, rows: LocatedRows) -> Iterator[Pending]:
        steps = len(order.records)
        if steps > 1:
            self.store.note_idle()
        if isinstance(self.writer, Stager) and not any(block.is_on_host for block in rows.blocks):
            given = KernelInput(self.device, rows, order.draws)
            return (PendingLaunch(self.writer, given, step) for step in range(steps))
        per_run = self.kernel.steps_per_run(order.records[0].size)
        if not 1 < per_run <= steps - _STEPS_ALONE:
            return _located(order, rows, steps)

        runs = (steps - _STEPS_ALONE) // per_run
        alone = steps - runs * per_run
        first_steps = _located(order, rows, alone)

        def in_runs(array: NDArray[Any]) -> NDArray[Any]:
            return array[alone:].reshape(runs, per_run, *array.shape[1:])

        draws = None if order.draws is None else in_runs(order.draws)
        order = self._order(in_runs(order.records), draws)
        rows = LocatedRows(in_runs(rows.addresses), rows.blocks)
        return chain(first_steps, parts_of(_located(order, rows, runs), per_run))


def submit_together(wanted: Sequence[tuple[Gatherer, Ints, Draws]]) -> Iterator[list[Pending]]:
    """`submit_each` for gatherers of one store, whose rows the same tasks then make."""
    gatherers = [gatherer for gatherer, _, _ in wanted]
    orders = [gatherer._order(records, draws) for gatherer, records, draws in wanted]
    for step in range(len(orders[0].records)):
        requests = orders[0].store.request_together([order.records[step, None] for order in orders])
        yield [
            gatherer._changed(PendingTensor(order, step, request))
            for gatherer, order, request in zip(gatherers, orders, requests, strict=True)
        ]


def _located(order: Order, rows: LocatedRows, steps: int) -> Iterator[PendingTensor]:
    """The order's first steps. Should their rows change, the rest are requested anew."""
    given = KernelInput(order.writer.device, rows, order.draws)
    for step in range(steps):
        yield PendingTensor(order, step, None if given.guard.is_stale else given)


def _transformed(transform: Transform, tensor: torch.Tensor) -> torch.Tensor:
    """The user's own augmentation, which sees one axis of images."""
    images = tensor.flatten(0, -4)
    changed = transform(images)
    if not isinstance(changed, torch.Tensor) or changed.shape[:1] != images.shape[:1]:
        got = list(changed.shape) if isinstance(changed, torch.Tensor) else type(changed)
        raise OptionError(f"transform must return a tensor of {len(images)} images; got {got}")
    return changed.view(*tensor.shape[:-3], *changed.shape[1:])

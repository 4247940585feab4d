"""The one route from records to a tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError
from .._kernels.choose import make_kernel
from .._kernels.devices.accelerator import Accelerator
from .._kernels.devices.device import HOST, Device
from .._kernels.kernel import Draws, Finish, Kernel, KernelInput, Output
from .._kernels.located import LocatedRows, RowsChanged, RowType
from .._kernels.staging import Stager
from .._pixels import Pixels, for_kernel
from .._runtime.buffers import BufferPool
from .runs import PendingPart, parts_of
from .store import Request, Store

# Whoever takes just one batch of a pass should not pay for a run of them.
_STEPS_ALONE = 2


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
        self.store, self.device = store, device
        self.transform: Callable[[torch.Tensor], torch.Tensor] | None = None
        if isinstance(output, Pixels):
            self.transform, output = getattr(output.augment, "transform", None), for_kernel(output)
        self.kernel = make_kernel(output, device, threads, buffers)
        self.writer: Kernel | Stager = self.kernel
        if isinstance(device, Accelerator):
            copier = make_kernel(RowType((store.producer.row_type.nbytes,)), HOST, threads)
            self.writer = Stager(device, self.kernel, copier)

    def submit(self, records: Ints, draws: Draws = None) -> "PendingTensor":
        """Starts on a tensor of `[*records.shape, ...]`."""
        return PendingTensor(self, records[None], None if draws is None else draws[None])

    def submit_each(self, records: Ints, draws: Draws = None) -> Iterator["Pending"]:
        """`submit` for each of `records[i]` in turn. Rows at hand are located once for all."""
        rows, singles = self.store.locate(records), len(records)
        is_at_hand, steps = rows.addresses.all(), self.kernel.steps_per_run(records[0].size)
        if is_at_hand and 1 < steps <= len(records) - _STEPS_ALONE and not self.transform:
            singles = _STEPS_ALONE + (len(records) - _STEPS_ALONE) % steps
        yield from self._each(records, rows if is_at_hand else None, draws, singles)
        if runs := (len(records) - singles) // max(steps, 1):

            def in_runs(array: NDArray[Any]) -> NDArray[Any]:
                return array[singles:].reshape(runs, steps, *array.shape[1:])

            rows = rows._replace(addresses=in_runs(rows.addresses))
            draws = None if draws is None else in_runs(draws)
            yield from parts_of(self._each(in_runs(records), rows, draws, runs), steps)

    def _each(
        self, records: Ints, rows: LocatedRows | None, draws: Draws, steps: int
    ) -> Iterator["PendingTensor"]:
        given = KernelInput(self.device, rows, draws) if rows else None
        together = 1 if given else self.store.steps_per_request(records[0].size)
        for step in range(steps):
            if together > 1:
                if step % together == 0:
                    parts = list(records[step : step + together, None])
                    requests = self.store.request_together(parts)
                yield PendingTensor(self, records, draws, step, requests[step % together])
            else:
                given = None if given and given.guard.is_stale else given
                yield PendingTensor(self, records, draws, step, given)


def submit_together(
    wanted: Sequence[tuple[Gatherer, Ints, Draws]],
) -> Iterator[list["PendingTensor"]]:
    """`submit_each` for gatherers of one store, whose rows the same tasks then make."""
    first, steps, _ = wanted[0]
    for step in range(len(steps)):
        requests = first.store.request_together([records[step, None] for _, records, _ in wanted])
        yield [
            PendingTensor(*one, step, given) for one, given in zip(wanted, requests, strict=True)
        ]


class PendingTensor:
    """The tensor of `records[step]`, while its rows are found and then while it is written."""

    def __init__(
        self,
        gatherer: Gatherer,
        records: Ints,
        draws: Draws,
        step: int = 0,
        given: KernelInput | Request | None = None,
    ) -> None:
        self._gatherer, self._records, self._draws, self._step = gatherer, records, draws, step
        self._input: KernelInput | Request = given or gatherer.store.request(records[step, None])
        self._finish: Finish | None = None

    def start(self, has_time: bool) -> None:
        """Has helpers write it during the trainer's step, if its rows are at hand.

        That takes one more buffer, which pays among fill tasks only if the step `has_time`.
        """
        is_ready = isinstance(self._input, KernelInput) or (has_time and self._input.is_ready)
        # It may be taken outside inference mode, where a tensor made inside is of no use.
        if is_ready and not torch.is_inference_mode_enabled():
            self._finish = self._begin(is_early=True)

    def result(self) -> torch.Tensor:
        gatherer = self._gatherer
        try:
            tensor = (self._finish or self._begin(is_early=False))()
            self._guard.confirm()
        except RowsChanged:
            self._input = gatherer.store.request(self._records[self._step, None], steady=True)
            tensor = self._begin(is_early=False)()
        if gatherer.transform is None:
            return tensor
        changed = gatherer.transform(flat := tensor.flatten(0, -4))
        if not isinstance(changed, torch.Tensor) or changed.shape[:1] != flat.shape[:1]:
            got = list(changed.shape) if isinstance(changed, torch.Tensor) else type(changed)
            raise OptionError(f"transform must return a tensor of {len(flat)} images; got {got}")
        return changed.view(*tensor.shape[:-3], *changed.shape[1:])

    def part(self, index: int) -> "PendingTensor":
        """The same for `[index]` of this tensor alone."""
        draws = None if self._draws is None else self._draws[self._step, index]
        return self._gatherer.submit(self._records[self._step, index], draws)

    def _begin(self, is_early: bool) -> Finish:
        given, step = self._input, self._step
        if isinstance(given, Request):
            draws = None if self._draws is None else self._draws[step, None]
            given, step = KernelInput(self._gatherer.device, given.wait(), draws), 0
        self._guard = given.guard
        return self._gatherer.writer.start(given, step, is_early=is_early)


Pending = PendingTensor | PendingPart

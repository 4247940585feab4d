"""Tensors that have been asked for: while their rows are found, and while they are written."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, Protocol

import torch

from .._arrays import Ints
from .._errors import ImageError
from .._kernels.kernel import Draws, Finish, Kernel, KernelInput
from .._kernels.located import RowsChanged
from .._kernels.staging import Stager
from .store import Request, Store


class Pending(Protocol):
    def start(self, has_time: bool) -> None:
        """Has helpers write it during the trainer's step, if its rows are at hand.

        That takes one more buffer, which pays among fill tasks only if the step `has_time`.
        """

    def result(self) -> torch.Tensor: ...


class Order(NamedTuple):
    """The tensors of several steps, as `[steps, ...]`, and all that makes them."""

    store: Store
    writer: Kernel | Stager
    records: Ints
    draws: Draws

    def draws_of(self, step: int) -> Draws:
        return None if self.draws is None else self.draws[step, None]


class PendingTensor:
    """One step of an order. `given` has the rows of all steps, or a request for those of this."""

    def __init__(
        self, order: Order, step: int = 0, given: KernelInput | Request | None = None
    ) -> None:
        self._order = order
        self._step = step
        self._given = given or order.store.request(order.records[step, None])
        self._finish: Finish | None = None

    def start(self, has_time: bool) -> None:
        is_ready = isinstance(self._given, KernelInput) or (has_time and self._given.is_ready)
        # It may be taken outside inference mode, where a tensor made inside is of no use.
        if is_ready and not torch.is_inference_mode_enabled():
            self._finish = self._begin(is_early=True)

    def result(self) -> torch.Tensor:
        try:
            finish = self._finish or self._begin(is_early=False)
            tensor = finish()
            self._guard.confirm()
        except RowsChanged:
            records = self._order.records[self._step, None]
            self._given = self._order.store.request(records, steady=True)
            tensor = self._begin(is_early=False)()
        return tensor

    def part(self, index: int) -> "PendingTensor":
        """The same for `[index]` of this tensor alone."""
        store, writer, records, draws = self._order
        own_draws = None if draws is None else draws[self._step]
        return PendingTensor(Order(store, writer, records[self._step], own_draws), index)

    def _begin(self, is_early: bool) -> Finish:
        given = self._given
        step = self._step
        writer = self._order.writer
        if isinstance(given, Request):
            given = KernelInput(writer.device, given.wait(), self._order.draws_of(step))
            step = 0
        self._guard = given.guard
        return writer.start(given, step, is_early=is_early)


class PendingLaunch:
    """One step whose rows all lie on an accelerator, where nobody can change them."""

    def __init__(self, stager: Stager, given: KernelInput, step: int) -> None:
        self.result = partial(stager.launch, given, step)

    def start(self, has_time: bool) -> None:
        """There is nothing to do early."""


class Changed(NamedTuple):
    """A tensor with a last change, which is made when it is taken."""

    original: Pending
    change: Callable[[torch.Tensor], torch.Tensor]

    def start(self, has_time: bool) -> None:
        self.original.start(has_time)

    def result(self) -> torch.Tensor:
        return self.change(self.original.result())


class _Run:
    """The small tensors of several steps, written as one to spread the cost of Python."""

    def __init__(self, whole: PendingTensor) -> None:
        self._whole = whole
        self._is_started = False
        self._parts: dict[int, torch.Tensor] | None = None

    def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._whole.start(has_time=True)

    def take(self, step: int) -> torch.Tensor:
        if self._parts is None:
            try:
                self._parts = dict(enumerate(_cut(self._whole.result())))
            except ImageError:  # Its rows were lost, and the bad image may be another step's.
                return self._whole.part(step).result()
        return self._parts.pop(step)


def _cut(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Through NumPy, so that each part has a storage of its own and not a view of them all."""
    bits = {2: torch.int16, 1: torch.uint8}.get(tensor.itemsize, tensor.dtype)
    parts = map(torch.from_numpy, tensor.view(bits).numpy())
    return parts if bits is tensor.dtype else (part.view(tensor.dtype) for part in parts)


class _PendingPart(NamedTuple):
    """One step of a run. Helpers write the following run while this one is handed out."""

    run: _Run
    following: _Run | None
    step: int

    def start(self, has_time: bool) -> None:
        if self.step == 0:
            self.run.start()
            if self.following:
                self.following.start()

    def result(self) -> torch.Tensor:
        return self.run.take(self.step)


def parts_of(runs: Iterator[PendingTensor], steps: int) -> Iterator[Pending]:
    """Each of the `steps` in each of these tensors."""
    for run, following in pairwise(chain(map(_Run, runs), [None])):
        assert run
        for step in range(steps):
            yield _PendingPart(run, following, step)

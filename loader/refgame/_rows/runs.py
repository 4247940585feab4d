"""Writes the small tensors of several steps as one, which spreads the cost of Python over them."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch

from .._errors import ImageError

if TYPE_CHECKING:
    from .gatherer import PendingTensor


class _Run:
    """The tensor of several steps. It is cut into theirs when the first is wanted."""

    def __init__(self, whole: "PendingTensor") -> None:
        self.whole, self.is_started = whole, False
        self.parts: list[torch.Tensor | None] = []

    def start(self) -> None:
        if not self.is_started:
            self.is_started = True
            self.whole.start(has_time=True)

    def cut(self) -> None:
        tensor = self.whole.result()
        # Through NumPy, so that each has a storage of its own and not a view of them all.
        bits = {2: torch.int16, 1: torch.uint8}.get(tensor.itemsize, tensor.dtype)
        parts = map(torch.from_numpy, tensor.view(bits).numpy())
        self.parts = [part if bits is tensor.dtype else part.view(tensor.dtype) for part in parts]


class PendingPart(NamedTuple):
    """One step of a run. Helpers write the following run while this one is handed out."""

    run: _Run
    following: _Run | None
    step: int

    def start(self, has_time: bool) -> None:
        if not self.step:
            self.run.start()
            if self.following:
                self.following.start()

    def result(self) -> torch.Tensor:
        run, _, step = self
        try:
            if not run.parts:
                run.cut()
        except ImageError:  # Its rows were lost, and the bad image may be another step's.
            return run.whole.part(step).result()
        part, run.parts[step] = run.parts[step], None
        assert part is not None
        return part


def parts_of(runs: Iterator["PendingTensor"], steps: int) -> Iterator[PendingPart]:
    for run, following in pairwise(chain(map(_Run, runs), [None])):
        assert run
        for step in range(steps):
            yield PendingPart(run, following, step)

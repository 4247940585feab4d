"""How bytes reach a device with memory of its own, and in which order."""

from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ..._arrays import Bytes
from ..._runtime.buffers import BufferPool
from ..._runtime.locks import Lock
from .bundle import Bundle
from .device import Device, Upload

_SHARE_OF_FREE_MEMORY = 0.2
# With this many buffers of one size on their way, the next sender waits for the oldest.
MOST_IN_FLIGHT = 4
_SMALLEST_PINNED = 1 << 16


class Event(Protocol):
    """A point in a stream's work."""

    def query(self) -> bool:
        """Whether the stream has passed it."""

    def synchronize(self) -> None:
        """Blocks this thread until then."""


class Stream(Protocol):
    """A queue of work, which the device does in order and at some later time."""

    def record_event(self) -> Event: ...

    def wait_event(self, event: Any) -> None:
        """Holds back this stream's later work. The host goes on."""


class Accelerator(Device):
    """All the logic of a GPU. A subclass adds only the primitives at the end.

    Rows travel from reused pinned buffers on a stream of their own, so that they overlap the
    trainer's work. Three rules keep that safe:

    1. A pinned buffer is reused only once its copy has landed (`pinned_buffer`).
    2. A stream waits for the copies before it reads rows (`before_reading`).
    3. The allocator is told of each stream that reads them, lest it reuse their memory too soon.

    Indices and batches need no rule, as they are made on the stream that uses them.
    """

    def __init__(self) -> None:
        self._copies = self.new_stream()
        self._latest_copy: Event | None = None
        self._awaited: dict[int, Event | None] = {}
        self._sent: defaultdict[int, deque[tuple[torch.Tensor, Event]]] = defaultdict(deque)
        self._lock = Lock()

    def default_budget(self) -> int:
        return int(self.free_memory() * _SHARE_OF_FREE_MEMORY)

    def allocate(self, size: int) -> torch.Tensor:
        # Under Lightning's validation this would be an inference tensor, closed to other threads.
        with torch.inference_mode(False), self.as_current(), self.on_stream(self._copies):
            return self.empty((size,), torch.uint8)

    def write(self, target: torch.Tensor, rows: Bytes) -> None:
        buffer = self.pinned_buffer(rows.nbytes)
        buffer.numpy()[: rows.nbytes].reshape(rows.shape)[...] = rows
        self.send(target.view(-1), buffer)

    def pinned_buffer(self, size: int) -> torch.Tensor:
        """At least `size` bytes to fill and `send`. One that is never sent is simply freed."""
        # torch rounds pinned memory up to a power of two anyway.
        size = max(_SMALLEST_PINNED, 1 << (size - 1).bit_length())
        with self.as_current():
            with self._lock:
                sent = self._sent[size]
                is_due = len(sent) >= MOST_IN_FLIGHT or (sent and sent[0][1].query())
                oldest = sent.popleft() if is_due else None
            if oldest is None:
                return self.pinned(size)
            buffer, copied = oldest
            copied.synchronize()
        return buffer

    def send(self, target: torch.Tensor, buffer: torch.Tensor) -> None:
        """Starts to fill allocated bytes from the front of a pinned buffer, and takes that back."""
        # The lock keeps the events in the stream's order, so that the latest covers all copies.
        with self._lock, self.as_current(), self.on_stream(self._copies):
            self.copy(target, buffer[: len(target)])
            self._latest_copy = self._copies.record_event()
            self._sent[len(buffer)].append((buffer, self._latest_copy))

    def before_reading(self, memory: Sequence[torch.Tensor]) -> None:
        """Lets the current stream read all that has been sent to this allocated memory."""
        stream, stream_id, latest = self.current_stream(), self.stream_id(), self._latest_copy
        if self._awaited.get(stream_id) is not latest:
            stream.wait_event(latest)
            self._awaited[stream_id] = latest
        for tensor in memory:
            self.record_stream(tensor, stream)

    def drop_buffers(self) -> None:
        with self._lock:
            self._sent.clear()

    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        return self.empty(shape, dtype)

    def upload(self, *arrays: NDArray[Any]) -> list[torch.Tensor]:
        # Not from the pool, whose next user would then wait behind the trainer's work.
        bundle = Bundle(arrays)
        buffer, memory = self.pinned(bundle.end), self.empty((bundle.end,), torch.uint8)
        bundle.write(buffer)
        self.copy(memory, buffer)
        return bundle.views(memory)

    def cut(self, arrays: Upload, step: int) -> list[torch.Tensor]:
        stream = self.stream_id()
        if arrays.cuts is None:
            steps = range(step, len(arrays.arrays[0]))
            cuts = self._cut([array[step:] for array in arrays.arrays])
            arrays.cuts = {(stream, each): cut for each, cut in zip(steps, cuts, strict=True)}
        # Another stream makes its own, and so need not wait for the first.
        ready = arrays.cuts.pop((stream, step), None)
        return ready or self._cut([array[step, None] for array in arrays.arrays])[0]

    def _cut(self, arrays: list[NDArray[Any]]) -> list[list[torch.Tensor]]:
        """For each step, a tensor of each array. One launch fills them all."""
        steps = len(arrays[0])
        kinds = [(array.shape[1:], torch.from_numpy(array).dtype) for array in arrays]
        by_step = np.hstack([array.reshape(steps, -1).view(np.uint8) for array in arrays])
        # Later steps may be taken outside inference mode.
        with torch.inference_mode(False):
            cuts = [[self.empty(*kind) for kind in kinds] for _ in range(steps)]
            targets = [tensor.view(-1).view(torch.uint8) for cut in cuts for tensor in cut]
            sizes = [array[0].nbytes for array in arrays] * steps
            self.split(self.upload(by_step.ravel())[0], sizes, targets)
        return cuts

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def new_stream(self) -> Stream: ...

    @abstractmethod
    def current_stream(self) -> Stream: ...

    @abstractmethod
    def on_stream(self, stream: Any) -> AbstractContextManager[object]:
        """Makes it this thread's current stream."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Once dropped, its memory may at once serve later work of the current stream."""

    @abstractmethod
    def record_stream(self, tensor: torch.Tensor, stream: Any) -> None:
        """Once dropped, its memory also outlasts the work that this stream then has."""

    @abstractmethod
    def pinned(self, size: int) -> torch.Tensor:
        """Host bytes that the device can fetch by itself. They outlast any copy from them."""

    @abstractmethod
    def copy(self, target: torch.Tensor, pinned: torch.Tensor) -> None:
        """Queues a copy on the current stream."""

    @abstractmethod
    def split(self, source: torch.Tensor, sizes: list[int], targets: list[torch.Tensor]) -> None:
        """Queues one launch that deals out the source's bytes to the targets."""

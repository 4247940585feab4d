"""How bytes reach a device with memory of its own, and in which order."""

from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ..._arrays import Bytes
from ..._runtime.buffers import BufferPool
from ..._runtime.locks import Lock
from .device import Device, Upload

_SHARE_OF_FREE_MEMORY = 0.2
# With this many buffers of one size in the device's queue, the host waits for the oldest.
MOST_IN_FLIGHT = 4
# Four batches, as each has two players.
_MOST_LAUNCHES_AHEAD = 8
_SMALLEST_BUFFER = 1 << 16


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


class Ring:
    """A few pinned buffers that take turns, however far the host runs ahead of the device."""

    def __init__(self, make: Callable[[int], torch.Tensor]) -> None:
        self._make = make
        self._by_size: defaultdict[int, deque[tuple[torch.Tensor, Event]]] = defaultdict(deque)
        self._lock = Lock()

    def take(self, size: int) -> torch.Tensor:
        """At least `size` bytes that the device is done with. They need not be given back."""
        # Powers of two keep the sizes few. torch rounds pinned memory up to them anyway.
        size = max(_SMALLEST_BUFFER, 1 << (size - 1).bit_length())
        oldest = self._oldest_if_due(size)
        if oldest is None:
            return self._make(size)
        buffer, last_use = oldest
        last_use.synchronize()
        return buffer

    def give_back(self, buffer: torch.Tensor, last_use: Event) -> None:
        with self._lock:
            self._by_size[len(buffer)].append((buffer, last_use))

    def clear(self) -> None:
        with self._lock:
            self._by_size.clear()

    def _oldest_if_due(self, size: int) -> tuple[torch.Tensor, Event] | None:
        with self._lock:
            queued = self._by_size[size]
            if not queued:
                return None
            _, last_use = queued[0]
            if len(queued) >= MOST_IN_FLIGHT or last_use.query():
                return queued.popleft()
            return None


class Accelerator(Device):
    """All the logic of a GPU. A subclass adds only the primitives at the end.

    Rows are written on a stream of their own, so that they overlap the trainer's work. Three rules
    keep that safe:

    1. A buffer is reused only once the device is done with it (`Ring`).
    2. A stream waits for all that was written before it reads rows (`before_reading`).
    3. The allocator is told of each stream that reads them, lest it reuse their memory too soon.

    Indices and batches need no rule, as they are made on the stream that uses them.
    """

    def __init__(self) -> None:
        self.pinned_buffers = Ring(self.pinned)
        """What rows are sent from."""
        self._row_stream = self.new_stream()
        self._latest_write: Event | None = None
        self._awaited: dict[int, Event | None] = {}
        self._launches: deque[Event] = deque()
        self._lock = Lock()

    def default_budget(self) -> int:
        return int(self.free_memory() * _SHARE_OF_FREE_MEMORY)

    def allocate(self, size: int) -> torch.Tensor:
        # Under Lightning's validation this would be an inference tensor, closed to other threads.
        with torch.inference_mode(False), self.as_current(), self.on_stream(self._row_stream):
            return self.empty((size,), torch.uint8)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For queueing work that fills allocated memory. `before_reading` then waits for it."""
        with self.as_current(), self.on_stream(self._row_stream):
            yield
            # The lock keeps the events in the stream's order, so that the latest covers all work.
            with self._lock:
                self._latest_write = self._row_stream.record_event()

    def write(self, target: torch.Tensor, rows: Bytes | torch.Tensor) -> None:
        if isinstance(rows, torch.Tensor):
            with self.writing():
                self.copy(target, rows)
            return
        with self.as_current():
            buffer = self.pinned_buffers.take(rows.nbytes)
        buffer.numpy()[: rows.nbytes].reshape(rows.shape)[...] = rows
        self.send(target.view(-1), buffer)

    def send(self, target: torch.Tensor, buffer: torch.Tensor) -> None:
        """Starts to fill allocated bytes from the front of a pinned buffer, and gives that back."""
        with self.writing():
            self.copy(target, buffer[: len(target)])
            self.pinned_buffers.give_back(buffer, self._row_stream.record_event())

    def download(self, rows: torch.Tensor) -> Bytes:
        """Waits for allocated rows to be written, but not for the trainer's work."""
        with self.as_current(), self.on_stream(self._row_stream):
            return rows.cpu().numpy()

    def before_reading(self, memory: Sequence[torch.Tensor]) -> None:
        """Lets the current stream read all that has been written to this allocated memory."""
        stream = self.current_stream()
        latest = self._latest_write
        if self._awaited.get(self.stream_id()) is not latest:
            stream.wait_event(latest)
            self._awaited[self.stream_id()] = latest
        for tensor in memory:
            self.record_stream(tensor, stream)

    def keep_pace(self) -> None:
        """Follows each launch that reads passing rows, whose memory stays taken until it has run.

        A trainer that never synchronises would otherwise queue launches until the device is full.
        """
        self._launches.append(self.current_stream().record_event())
        if len(self._launches) > _MOST_LAUNCHES_AHEAD:
            self._launches.popleft().synchronize()

    def drop_buffers(self) -> None:
        self.pinned_buffers.clear()

    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        return self.empty(shape, dtype)

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        # Not from the ring, whose next user would then wait behind the trainer's work.
        buffer = self.pinned(array.nbytes)
        buffer.numpy()[:] = array.ravel().view(np.uint8)
        memory = self.empty((array.nbytes,), torch.uint8)
        self.copy(memory, buffer)
        return memory.view(torch.from_numpy(array).dtype).view(array.shape)

    def cut(self, upload: Upload, step: int) -> Sequence[torch.Tensor]:
        stream = self.stream_id()
        if stream not in upload.cuts:
            # Later steps may be taken outside inference mode.
            with torch.inference_mode(False):
                by_array = [self._steps_of(array) for array in upload.arrays]
            upload.cuts[stream] = list(zip(*by_array, strict=True))
        return upload.cuts[stream][step]

    def _steps_of(self, array: NDArray[Any]) -> Sequence[torch.Tensor]:
        """Views into one upload. Each array has its own, so a kept index keeps no large mask."""
        steps, length, *rest = array.shape
        whole = self.upload(array.reshape(steps * length, *rest))
        # Unlike other views, these count their changes apart. Autograd would otherwise refuse a
        # step's backward pass once the user has written to another step's tensor.
        return whole.unsafe_split(length)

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
    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """Queues a copy on the current stream, from pinned memory or the device's own."""

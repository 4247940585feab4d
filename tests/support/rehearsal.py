"""An accelerator made of host memory, which is as unforgiving as a GPU may be. It is no GPU.

Queued work lands only when something waits for it, and freed memory is poisoned as soon as a
caching allocator could hand it out again. So a missing wait gives wrong pixels every time.

    def test_something(rehearsal, catalog):
        loader = rehearsal.adopt(rg.GameLoader(catalog, rg.Game(3), 8))

Its tensors work as a GPU's do: `.cpu()` waits for the current stream, and for no other.
"""

import ctypes
import math
import threading
import weakref
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from refgame._images.opencv import OpenCVDecoder
from refgame._kernels import choose
from refgame._kernels.cpu.launch import CpuKernel
from refgame._kernels.devices.accelerator import Accelerator
from refgame._kernels.devices.device import HOST
from refgame._kernels.kernel import Kernel, KernelInput
from refgame._kernels.located import LocatedRows, RowBlock
from refgame._loader import loader as loader_module
from refgame._pixels import Pixels, row_format
from refgame._sources import source

POISON = 0xA5
VIEWS = {"__get__", "__getitem__", "__len__", "data_ptr", "flatten", "movedim", "view"}
VIEWS |= {"is_inference", "untyped_storage", "unsafe_split"}
DOWNLOADS = {"cpu", "tolist", "item"}


class Fault(AssertionError):
    """What would be an illegal access or call on a GPU."""


@dataclass
class Event:
    stream: "Stream"
    position: int

    def has_landed(self):
        return self.stream.landed >= self.position

    def land(self):
        device = self.stream.device
        with device.lock:
            while not self.has_landed():
                device.poison_freed()
                work = self.stream.queue.popleft()
                try:
                    work()
                finally:
                    self.stream.landed += 1

    def query(self):
        self.stream.device.count("queries")
        return self.has_landed()

    def synchronize(self):
        if not self.has_landed():
            self.stream.device.count("host_waits")
            self.land()


class Stream:
    def __init__(self, device):
        self.device, self.queue, self.queued, self.landed = device, deque(), 0, 0

    def put(self, kind, work):
        with self.device.lock:
            self.device.count(kind)
            self.queue.append(work)
            self.queued += 1

    def record_event(self):
        return Event(self, self.queued)

    def wait_event(self, event):
        self.put("stream_waits", event.land)


@dataclass(eq=False)
class Allocation:
    memory: np.ndarray
    streams: list
    """The stream that it was allocated on, and then those that were recorded."""
    last_uses: list = field(default_factory=list)


class DeviceTensor(torch.Tensor):
    """Any torch operation on it counts as a launch, and runs at once after the stream's work."""

    rehearsal = None

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, device = function.__name__, cls.rehearsal
        if name == "numpy":
            raise Fault("the host cannot read the device's memory")
        if name not in VIEWS:
            device.count("downloads" if name in DOWNLOADS else "launches")
            device.current_stream().record_event().land()
        if name == "cpu":
            device.downloaded_bytes += args[0].nbytes
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].clone()
        return super().__torch_function__(function, types, args, kwargs)


def bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class Rehearsal(Accelerator):
    """`counts` has launches, downloads, stream_waits, host_waits, pinned buffers, copies from the
    host, and moves within the device.
    """

    torch_device = torch.device("cpu", 1)

    def __init__(self):
        self.lock, self.counts, self.copied_bytes = threading.RLock(), Counter(), 0
        self._thread, self._default = threading.local(), Stream(self)
        self._allocations, self._freed, self._idle = [], deque(), []
        self._pinned = weakref.WeakValueDictionary()
        self._capturer, self._forbidden = None, []
        self.downloaded_bytes = 0
        super().__init__()

    def install(self, monkeypatch):
        def device_at(found, usual=loader_module.device_at):
            return self if found == self.torch_device else usual(found)

        def make_fast_kernel(output, device, *more, usual=choose.make_fast_kernel):
            return QueuedKernel(output, self) if device is self else usual(output, device, *more)

        monkeypatch.setattr(loader_module, "device_at", device_at)
        monkeypatch.setattr(choose, "make_fast_kernel", make_fast_kernel)
        monkeypatch.setattr(choose, "has_triton", lambda: True)
        monkeypatch.setattr(DeviceTensor, "rehearsal", self)
        return self

    def decode_on_device(self, monkeypatch):
        """Loaders on this device then get a `LateDecoder`. It gives a list of those made."""

        def make_decoder(name, row_format, device, threads, usual=source.make_decoder):
            if device != self.torch_device:
                return usual(name, row_format, device, threads)
            made.append(LateDecoder(row_format, self))
            return made[-1]

        made = []
        monkeypatch.setattr(source, "make_decoder", make_decoder)
        return made

    def adopt(self, loader):
        """Moves a loader that has not been used yet to this device."""
        loader.device = self.torch_device
        return loader

    def count(self, kind):
        with self.lock:
            self.counts[kind] += 1
            if self._capturer not in (None, threading.current_thread()):
                self._forbidden.append(kind)

    @contextmanager
    def counting(self):
        """Gives a counter, which afterwards holds what happened in the block."""
        before, during = self.counts.copy(), Counter()
        yield during
        during.update(self.counts - before)

    @contextmanager
    def capturing(self):
        """As `torch.cuda.graph`, which other threads' calls spoil."""
        self._capturer = threading.current_thread()
        try:
            yield
        finally:
            self._capturer = None
        if self._forbidden:
            raise Fault(f"another thread spoilt the capture with {self._forbidden}")

    def pinned_bytes(self):
        return sum(array.nbytes for array in self._pinned.values())

    def reserved_bytes(self):
        """As a caching allocator's, which never shrinks."""
        return sum(len(allocation.memory) for allocation in self._allocations)

    def require_own(self, addresses, size):
        """Gives the allocation that holds `size` bytes at the last of the addresses."""
        spans = [(each.memory.ctypes.data, each) for each in self._allocations]
        for address in addresses:
            found = [each for at, each in spans if 0 <= address - at <= len(each.memory) - size]
            if not found:
                raise Fault(f"{address:#x} is not in the device's memory")
        return found[0]

    def poison_freed(self):
        for _ in range(len(self._freed)):
            allocation = self._freed.popleft()
            if all(event.has_landed() for event in allocation.last_uses):
                allocation.memory[:] = POISON
                self._idle.append(allocation)
            else:
                self._freed.append(allocation)

    def _free(self, allocation):
        allocation.last_uses = [stream.record_event() for stream in allocation.streams]
        self._freed.append(allocation)

    def free_memory(self):
        return 1 << 30

    def new_stream(self):
        return Stream(self)

    def current_stream(self):
        return getattr(self._thread, "stream", self._default)

    def stream_id(self):
        return id(self.current_stream())

    @contextmanager
    def on_stream(self, stream):
        previous, self._thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._thread.stream = previous

    def empty(self, shape, dtype):
        size, stream = math.prod(shape) * dtype.itemsize, self.current_stream()
        rounded = 512 * (size // 512 + 1)
        with self.lock:
            self.count("allocations")
            self.poison_freed()
            fitting = (a for a in self._idle if (len(a.memory), a.streams[0]) == (rounded, stream))
            if allocation := next(fitting, None):
                self._idle.remove(allocation)
                allocation.streams = [stream]
            else:
                allocation = Allocation(np.full(rounded, POISON, np.uint8), [stream])
                self._allocations.append(allocation)
        lent = allocation.memory[:size]
        weakref.finalize(lent, self._free, allocation)
        plain = torch.from_numpy(lent) if size else torch.empty(0, dtype=torch.uint8)
        return plain.view(dtype).view(shape).as_subclass(DeviceTensor)

    def record_stream(self, tensor, stream):
        self.require_own([tensor.untyped_storage().data_ptr()], 0).streams.append(stream)

    def pinned(self, size):
        self.count("pinned")
        array = np.full(size, POISON, np.uint8)
        self._pinned[array.ctypes.data] = array
        return torch.from_numpy(array)

    def copy(self, target, source):
        if source.shape != target.shape:
            raise Fault("a copy needs a source of the target's size")
        # Queued work holds addresses only, as a GPU's does. torch keeps a pinned source alive.
        into = self._bytes_of(target)
        if isinstance(source, DeviceTensor):
            self.current_stream().put("moves", partial(np.copyto, into, self._bytes_of(source)))
            return
        if source.nbytes and source.data_ptr() not in self._pinned:
            raise Fault("the device can fetch only pinned memory")
        with self.lock:
            self.copied_bytes += len(into)
        self.current_stream().put("copies", partial(np.copyto, into, source.numpy()))

    def _bytes_of(self, tensor):
        if tensor.nbytes:
            self.require_own([tensor.data_ptr()], tensor.nbytes)
        return bytes_at(tensor.data_ptr(), tensor.nbytes)


class QueuedKernel(Kernel):
    """Takes what the Triton kernel takes. When its turn comes, the CPU kernel does the work."""

    name = "rehearsal"

    def __init__(self, output, device):
        super().__init__(output, device)
        self._cpu = CpuKernel(output, threads=1)
        is_image = isinstance(output, Pixels)
        self._row_bytes = row_format(output).kept_bytes if is_image else output.nbytes

    def write(self, given, step, out):
        device, count = self.device, given.count
        inputs = [tensor[step] for tensor in given.upload.tensors()]
        into, addresses, *draws = map(device._bytes_of, (out, *inputs))

        def run():
            rows = LocatedRows(addresses.view(np.int64)[None], [RowBlock(torch.empty(0, 0))])
            device.require_own(set(rows.addresses[0].tolist()), self._row_bytes)
            drawn = draws[0].view(np.float32).reshape(1, count, -1) if draws else None
            self._cpu.write(KernelInput(HOST, rows, drawn), 0, torch.from_numpy(into)[None, None])

        device.current_stream().put("launches", run)


class LateDecoder(OpenCVDecoder):
    """Stands for a decoder on the device. Its rows land only once something waits for them."""

    def __init__(self, row_format, device):
        super().__init__(row_format)
        self.device = device
        self.releases = 0

    def decode(self, images, out, land=None):
        if land is None:
            return super().decode(images, out)
        rows = np.empty_like(out)
        refused = super().decode(images, rows)
        places = [
            place + crop
            for place, image in images.items()
            for crop in range(len(image.boxes) or 1)
            if place not in refused
        ]
        if places:
            land(places, partial(self._queue, rows[places].ravel()))
        return refused

    def release(self):
        self.releases += 1

    def _queue(self, rows, address, stream):
        assert stream == self.device.stream_id()
        self.device.require_own([address], len(rows))
        work = partial(np.copyto, bytes_at(address, len(rows)), rows)
        self.device.current_stream().put("decodings", work)

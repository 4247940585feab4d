"""Lists the arrays of a file, and reads as little of them as its format allows."""

import math
import os
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch

from ..._errors import BackendError
from ..._runtime.limits import free_memory
from ..arrays import require_hdf5_sources

# A zip member's own header, which ends with the lengths of the two texts that follow it.
_ZIP_HEADER = struct.Struct("<26xHH")


class Stored(NamedTuple):
    """An array in a file. What is no array has the shape `()`."""

    shape: tuple[int, ...] = ()
    is_numbers: bool = False
    open: Callable[[], Any] = tuple
    """Gives an array, a tensor or an HDF5 data set."""
    is_elsewhere: bool = False
    """Whether the file only points to it, so that it can change while the file does not."""

    @property
    def is_single(self) -> bool:
        """Whether it has one value in each row."""
        return self.shape[1:] in ((), (1,))

    @classmethod
    def of(cls, array: Any) -> "Stored":
        is_numbers = isinstance(array, torch.Tensor) or array.dtype.kind in "biufc"
        return cls(tuple(array.shape or ()), is_numbers, lambda: array)


def _npy(path: str) -> Iterator[tuple[str, Stored]]:
    with open(path, "rb") as file:
        yield "", _numpy_array(file, os.path.getsize(path), partial(_mapped, path, 0))


def _npz(path: str) -> Iterator[tuple[str, Stored]]:
    room = free_memory() // 2

    def unpacked(member: zipfile.ZipInfo, *_: object, **__: object) -> Any:
        nonlocal room
        if member.file_size > room:
            raise ValueError(
                f"{member.filename} unpacks to {member.file_size:,} bytes, past the limit of half "
                f"the free memory, {room:,}. Save it with np.savez, whose arrays are read in place"
            )
        room -= member.file_size
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file)

    with open(path, "rb") as raw, zipfile.ZipFile(raw) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                yield member.filename, Stored()
                continue
            read: Callable[..., Any] = partial(unpacked, member)
            if member.compress_type == zipfile.ZIP_STORED:
                raw.seek(member.header_offset)
                name_size, extra_size = _ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size))
                read = partial(_mapped, path, raw.tell() + name_size + extra_size)
            with archive.open(member) as file:
                yield (
                    member.filename.removesuffix(".npy"),
                    _numpy_array(file, member.file_size, read),
                )


def _numpy_array(file: IO[bytes], size: int, read: Callable[..., Any]) -> Stored:
    """Reads only the header of a .npy file. `read` gives its values later."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject or dtype.names:  # Objects would need pickle, which can run code.
        return Stored()
    if file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise ValueError("it is cut short")
    opened = partial(read, file.tell(), dtype, shape, order="F" if is_fortran else "C")
    return Stored(shape, dtype.kind in "biufc", opened)


def _mapped(path: str, start: int, offset: int, dtype: Any, shape: Any, order: Any = "C") -> Any:
    return np.memmap(path, dtype, "r", start + offset, tuple(shape), order)


def _hdf5(path: str) -> Iterator[tuple[str, Stored]]:
    try:
        import h5py
    except ImportError as error:
        raise BackendError("HDF5 files need h5py: install refgame's extra `hdf5`") from error

    def within(group: Any, prefix: str, above: list[Any]) -> Iterator[tuple[str, Stored]]:
        for name in sorted(group):
            found = group.get(name)
            if found is None:
                raise ValueError(
                    f"{prefix}{name} is a broken link: {group.get(name, getlink=True)}"
                )
            if isinstance(found, h5py.Dataset):
                require_hdf5_sources(found)
                is_elsewhere = bool(
                    found.is_virtual or found.external or found.file != above[0].file
                )
                yield prefix + name, Stored.of(found)._replace(is_elsewhere=is_elsewhere)
            elif isinstance(found, h5py.Group) and found not in above:
                yield from within(found, f"{prefix}{name}/", [*above, found])

    root = h5py.File(path, "r")["/"]
    return within(root, "", [root])


def _torch(path: str) -> Iterator[tuple[str, Stored]]:
    try:  # Files from before torch 1.6 are no zips, and cannot be mapped.
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise ValueError(
            "it is damaged, or in the format from before torch 1.6, or holds more than tensors, "
            "lists and dicts, so that loading it could run code. If you trust it, load it with "
            "weights_only=False and use Catalog.from_arrays"
        ) from error
    return _flattened("", saved)


def _flattened(name: str, saved: Any) -> Iterator[tuple[str, Stored]]:
    """The arrays within dicts and tuples, each named by the keys that lead to it."""
    if isinstance(saved, torch.Tensor):
        yield name, Stored.of(saved.detach())
    elif isinstance(saved, Mapping):
        for key, value in saved.items():
            yield from _flattened(f"{name}/{key}".lstrip("/"), value)
    elif not isinstance(saved, list | tuple):
        yield name, Stored()
    elif all(isinstance(one, int | float) for one in saved):
        yield name, Stored.of(np.array(saved))
    elif _is_rows_and_labels(saved):
        yield from _flattened(name, dict(zip(("data", "labels"), saved, strict=True)))
    elif all(isinstance(one, str | int | float) for one in saved):
        yield name, Stored.of(np.fromiter(saved, object))
    else:  # A list of tensors may be of batches as well as of items.
        yield name, Stored()


def _is_rows_and_labels(saved: Sequence[Any]) -> bool:
    """Unlike two batches, which differ at most in length."""
    if len(saved) != 2 or not isinstance(saved[0], torch.Tensor):
        return False
    rows, labels = saved
    return not isinstance(labels, torch.Tensor) or labels.shape[1:] != rows.shape[1:]


def _safetensors(path: str) -> Iterator[tuple[str, Stored]]:
    # The tensors are views of the mapped file, so a row is read only when it is used.
    return _flattened("", safetensors.torch.load_file(path))


READERS: dict[str, Callable[[str], Iterator[tuple[str, Stored]]]] = {
    "npy": _npy,
    "npz": _npz,
    "safetensors": _safetensors,
    "h5": _hdf5,
    "hdf5": _hdf5,
    "hdf": _hdf5,
    "pt": _torch,
    "pth": _torch,
}
"""For each extension, a function that lists a file's arrays by name."""

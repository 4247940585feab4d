"""Lists the arrays of a file, and reads as little of them as its format allows."""

import json
import math
import os
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from ...._errors import BackendError
from ...._runtime.limits import free_memory

_LONGEST_HEADER = 100_000_000  # As in the safetensors library.
_ZIP_LENGTHS, _ZIP_HEADER = struct.Struct("<26xHH"), 30
_MOST_IN_A_TUPLE = 8
_SAFETENSORS_TYPES = {
    **{f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IUF" for n in (1, 2, 4, 8)},
    **{"BOOL": "?", "C64": "<c8", "BF16": "<i2"},
}


class Stored(NamedTuple):
    """An array in a file. What is no array has the shape `()`."""

    shape: tuple[int, ...] = ()
    is_numbers: bool = False
    open: Callable[[], Any] = tuple
    """Gives an array, a tensor or an HDF5 data set."""

    @classmethod
    def of(cls, array: Any) -> "Stored":
        is_numbers = isinstance(array, torch.Tensor) or array.dtype.kind in "biufc"
        return cls(tuple(array.shape or ()), is_numbers, lambda: array)


def _npy(path: str) -> Iterator[tuple[str, Stored]]:
    with open(path, "rb") as file:
        yield "", _numpys(file, os.path.getsize(path), partial(_mapped, path, 0))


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
                start = _ZIP_HEADER + sum(_ZIP_LENGTHS.unpack(raw.read(_ZIP_HEADER)))
                read = partial(_mapped, path, member.header_offset + start)
            with archive.open(member) as file:
                yield member.filename.removesuffix(".npy"), _numpys(file, member.file_size, read)


def _numpys(file: IO[bytes], size: int, read: Callable[..., Any]) -> Stored:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject or dtype.names:  # The former would need pickle.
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
    file, names = h5py.File(path, "r"), list[str]()
    file.visit_links(names.append)
    for name in names:
        if not isinstance(found := file.get(name), h5py.Group):
            yield name, Stored.of(found) if isinstance(found, h5py.Dataset) else Stored()


def _torch(path: str) -> Iterator[tuple[str, Stored]]:
    try:  # Files from before torch 1.6 are no zips, and cannot be mapped.
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if "not in the zipfile format" in str(error):
            raise ValueError(
                "it is damaged, or in the format from before torch 1.6, which this torch no longer "
                "reads safely. If you trust it, load it with weights_only=False and save it again"
            ) from error
        raise ValueError(
            "it is damaged, or holds more than tensors, lists and dicts, and loading that could "
            "run code. If you trust it, load it yourself and use Catalog.from_arrays"
        ) from error
    return _flattened("", saved)


def _flattened(name: str, saved: Any) -> Iterator[tuple[str, Stored]]:
    is_list = isinstance(saved, list | tuple)
    is_nested = is_list and not all(isinstance(one, str | int | float) for one in saved)
    if isinstance(saved, Mapping) or (is_nested and len(saved) <= _MOST_IN_A_TUPLE):
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(f"{name}/{key}".lstrip("/"), value)
    elif isinstance(saved, torch.Tensor):
        yield name, Stored.of(saved.detach())
    elif is_nested and len({getattr(one, "shape", id(one)) for one in saved}) == 1:
        yield name, Stored((len(saved), *saved[0].shape), True, partial(torch.stack, saved))
    elif is_list and all(isinstance(one, int | float) for one in saved):
        yield name, Stored.of(np.array(saved))
    else:
        yield name, Stored.of(np.fromiter(saved, object)) if is_list else Stored()


def _safetensors(path: str) -> Iterator[tuple[str, Stored]]:
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > min(size, _LONGEST_HEADER):
            raise ValueError("it has no safetensors header")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if not (dtype := _SAFETENSORS_TYPES.get(entry["dtype"])):
            yield name, Stored()
            continue
        shape, (start, end) = tuple(entry["shape"]), entry["data_offsets"]
        if (
            not 0
            <= start
            == end - math.prod(shape) * np.dtype(dtype).itemsize
            <= end
            <= size - 8 - length
        ):
            raise ValueError(f"it is cut short or damaged at {name!r}")
        read = _bfloat16 if entry["dtype"] == "BF16" else _mapped
        yield name, Stored(shape, True, partial(read, path, 8 + length, start, dtype, shape))


def _bfloat16(path: str, start: int, offset: int, bits: str, shape: tuple[int, ...]) -> Any:
    # torch wants memory that it could write to.
    return torch.from_numpy(np.memmap(path, bits, "c", start + offset, shape)).view(torch.bfloat16)


FORMATS: dict[str, Callable[[str], Iterator[tuple[str, Stored]]]] = {
    **{"npy": _npy, "npz": _npz, "safetensors": _safetensors},
    **dict.fromkeys(("h5", "hdf5", "hdf"), _hdf5),
    **dict.fromkeys(("pt", "pth"), _torch),
}

"""System calls and hashes for a whole chunk of rows, with the GIL given up just once.

From Python, each such call would hold the GIL or hand it over, and on many cores the threads would
spend their time waiting for it. So a small compiled loop makes the calls.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from .._arrays import Bytes, Flags, Hashes, Ints
from .forks import LIBRARIES
from .stamps import AT_FDCWD, SECOND

_ARGUMENTS = 5  # A C function ignores those that it has no use for.
_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * _ARGUMENTS)
# From Linux's statx(2): the fields to ask for, and where its reply holds them.
_TYPE_TIMES_INODE_AND_SIZE = 0x3C1
_STATX = np.dtype(
    {
        "names": ["given", "mode", "inode", "size", "changed", "changed_ns", "modified", "ns"],
        "formats": ["u4", "u2", "i8", "i8", "i8", "u4", "i8", "u4"],
        "offsets": [0, 28, 32, 40, 96, 104, 112, 120],
        "itemsize": 256,
    }
)
_TYPE_BITS = 0o170000
_REGULAR_FILE = 0o100000
_MOST_SECONDS = 2**33  # Times further from 1970 do not fit 64 bits as nanoseconds.


def addresses_of(rows: NDArray[Any]) -> Ints:
    return rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def checksums(addresses: Ints, size: int, seeds: Hashes) -> Hashes:
    """The XXH3-64 of the `size` bytes at each address."""
    function = _xxh3()
    if function:
        return _call_each(function, addresses, size, seeds.view(np.int64)).view(np.uint64)
    rows = map((ctypes.c_char * size).from_address, addresses.tolist())
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows, seeds.tolist()), np.uint64)


def read_each(file: int, offsets: Ints, out: Bytes) -> Flags:
    """Fills `out[i]` from the file at `offsets[i]`, and tells which were read whole."""
    size = out.shape[1]
    addresses = addresses_of(out[: len(offsets)])
    is_whole: Flags = _call_each(_in_libc("pread"), file, addresses, size, offsets) == size
    return is_whole


def stamps_of(paths: Sequence[str]) -> Ints:
    """The four numbers of each regular file's `Stamp`.

    The size is -1 for anything else, and wherever this fails. Ask `stamp_of` about those.
    """
    function = _in_libc("statx") if sys.platform == "linux" else 0
    names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
    ends = np.flatnonzero(names == 0)
    if not function or len(ends) != len(paths):
        return np.full((len(paths), 4), -1)
    starts = names.ctypes.data + np.concatenate([[0], ends[:-1] + 1])
    replies = np.zeros(len(paths), _STATX)
    _call_each(function, AT_FDCWD, starts, 0, _TYPE_TIMES_INODE_AND_SIZE, addresses_of(replies))

    stamps = np.empty((len(paths), 4), np.int64)
    stamps[:, 0] = replies["size"]
    stamps[:, 1] = replies["modified"] * SECOND + replies["ns"]
    stamps[:, 2] = replies["changed"] * SECOND + replies["changed_ns"]
    stamps[:, 3] = replies["inode"] & (2**63 - 1)
    is_known = replies["given"] & _TYPE_TIMES_INODE_AND_SIZE == _TYPE_TIMES_INODE_AND_SIZE
    is_known &= replies["mode"] & _TYPE_BITS == _REGULAR_FILE
    is_known &= np.abs(replies["modified"]) < _MOST_SECONDS
    stamps[~is_known] = -1
    return stamps


def _call_each(function: int, *arguments: Ints | int) -> Ints:
    """Calls the C function at this address once for each element of the arrays."""
    calls = np.zeros((np.broadcast(*arguments).size, _ARGUMENTS), np.int64)
    for place, argument in enumerate(arguments):
        calls[:, place] = argument
    loop = _compiled_loop()
    if loop is None or not len(calls):
        call = _CALL(function)
        return np.array([call(*own) for own in calls.tolist()], np.int64)
    results = np.empty(len(calls), np.int64)
    loop(function, calls.ctypes.data, len(calls), results.ctypes.data)
    return results


@cache
def _compiled_loop() -> Callable[..., int] | None:
    try:
        with LIBRARIES.entry():
            from .._compiler import I64, Function

            code = Function(arguments=4)
            function, calls, count, results = code.arguments
            with code.each(count) as index:
                own = calls + index * (8 * _ARGUMENTS)
                arguments = [(own + 8 * place).load(I64) for place in range(_ARGUMENTS)]
                (results + index * 8).store(function.call(*arguments))
            return code.compile(count)
    except Exception:  # Compilers raise many kinds. The kernels warn of it.
        return None


@cache
def _in_libc(name: str) -> int:
    return _address(ctypes.CDLL(None), name)


@cache
def _xxh3() -> int:
    """The C function behind `xxhash`, or 0 if this build of it does not export that."""
    library = ctypes.CDLL(sys.modules["xxhash._xxhash"].__file__)
    # The first picks the widest vectors that this CPU has.
    name = "XXH3_64bits_withSeed"
    return _address(library, f"{name}_dispatch") or _address(library, name)


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0

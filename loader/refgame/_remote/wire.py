"""Safetensors, written from and read into the arrays' own memory. The library would copy them."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

FINGERPRINT_HEADER = "Refgame-Fingerprint"
_NAMES = {
    torch.int64: "I64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
_READABLE: dict[str, np.dtype[Any]] = {"I64": np.dtype("<i8"), "U8": np.dtype("u1")}
_LONGEST_HEADER = 1 << 20


class Damaged(Exception):
    """A reply is cut short, corrupt, or not what was asked for."""


def encode(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str]) -> list[memoryview]:
    """The body in pieces, which keep the tensors alive."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    pieces, offset = [], 0
    # The widest types go first, so that each tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda pair: -pair[1].dtype.itemsize):
        pieces.append(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(struct.pack("<Q", len(text)) + text), *pieces]


def etag(pieces: Iterable[memoryview]) -> str:
    """A body's ETag, which is also its checksum."""
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return f'"{digest.hexdigest()}"'


def decode(
    read_into: Callable[[memoryview], None],
    length: int,
    checksum: str,
    into: Mapping[str, NDArray[Any]],
) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Reads a body of `length` bytes. Tensors named in `into` must fit there, and go there."""
    pieces: list[memoryview] = []

    def read(array: NDArray[Any]) -> NDArray[Any]:
        pieces.append(array.reshape(-1).view(np.uint8).data)
        read_into(pieces[-1])
        return array

    size = int(read(np.empty(1, "<u8"))[0])
    if size > min(length - 8, _LONGEST_HEADER):
        raise Damaged("its header is too long")
    text, left, tensors = read(np.empty(size, np.uint8)).tobytes(), length - 8 - size, {}
    try:
        header = json.loads(text)
        metadata = dict(header.pop("__metadata__", {}))
        for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            dtype, shape = _READABLE[entry["dtype"]], tuple(entry["shape"])
            if (left := left - math.prod(shape) * dtype.itemsize) < 0:
                raise Damaged("its tensors are larger than its body")
            array = into[name] if name in into else np.empty(shape, dtype)
            if (array.shape, array.dtype) != (shape, dtype):
                raise Damaged(f"its {name} have the shape {list(shape)}")
            tensors[name] = read(array)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, MemoryError) as error:
        raise Damaged(f"its header is malformed ({error!r})") from error
    if left or into.keys() - tensors.keys() or etag(pieces) != checksum:
        raise Damaged("it does not match its checksum")
    return tensors, metadata

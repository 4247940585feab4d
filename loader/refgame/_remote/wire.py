"""Safetensors, written from and read into the arrays' own memory. The library would copy them."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Mapping

import torch
import xxhash

FINGERPRINT_HEADER = "Refgame-Fingerprint"
_NAMES = {
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{torch.bfloat16: "BF16", torch.complex64: "C64", torch.bool: "BOOL"},
}
_TYPES = {name: dtype for dtype, name in _NAMES.items()}
_LONGEST_HEADER = 1 << 20


class Damaged(Exception):
    """A reply is cut short, corrupt, or not what was asked for."""


def encode(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str]) -> list[memoryview]:
    """The body in pieces, which keep the tensors alive."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    pieces, offset = [], 0
    # The widest types go first, so that each tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda pair: -pair[1].dtype.itemsize):
        pieces.append(_bytes_of(tensor.cpu().contiguous()))
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(struct.pack("<Q", len(text)) + text), *pieces]


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")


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
    into: Mapping[str, torch.Tensor],
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Reads a body of `length` bytes. Tensors named in `into` must fit there, and go there."""
    pieces: list[memoryview] = []

    def read(buffer: memoryview) -> memoryview:
        pieces.append(buffer)
        read_into(buffer)
        return buffer

    size = int.from_bytes(read(memoryview(bytearray(8))), "little")
    if size > min(length - 8, _LONGEST_HEADER):
        raise Damaged("its header is too long")
    text, left, tensors = bytes(read(memoryview(bytearray(size)))), length - 8 - size, {}
    try:
        header = json.loads(text)
        metadata = dict(header.pop("__metadata__", {}))
        for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            dtype, shape = _TYPES[entry["dtype"]], tuple(entry["shape"])
            if (left := left - math.prod(shape) * dtype.itemsize) < 0:
                raise Damaged("its tensors are larger than its body")
            tensor = into[name] if name in into else torch.empty(shape, dtype=dtype, device="cpu")
            if (tensor.shape, tensor.dtype) != (shape, dtype):
                raise Damaged(f"its {name} have the shape {list(shape)}")
            read(_bytes_of(tensor))
            tensors[name] = tensor
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
        raise Damaged(f"its header is malformed ({error!r})") from error
    if left or into.keys() - tensors.keys() or etag(pieces) != checksum:
        raise Damaged("it does not match its checksum")
    return tensors, metadata

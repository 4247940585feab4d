"""Safetensors, written from and read into the arrays' own memory. The library would copy them."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import xxhash

FINGERPRINT_HEADER = "Refgame-Fingerprint"
CHECKSUM_HEADER = "Refgame-Checksum"
"""The ETag again, since proxies feel free to change or drop that."""
STAND_IN_HEADER = "Refgame-Stand-In"
"""On a request for another replica's items, the number of replicas."""
TYPE_NAMES = {
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{torch.bfloat16: "BF16", torch.complex64: "C64", torch.bool: "BOOL"},
}
TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
_LONGEST_HEADER = 1 << 20
_LONGEST_UNANNOUNCED_BODY = 16 << 30
_MOST_DIMENSIONS = 64
_Layout = dict[str, tuple[tuple[int, ...], torch.dtype]]


class Damaged(Exception):
    """A reply is cut short, corrupt, or not what was asked for."""


def encode(values: Mapping[str, Any], metadata: Mapping[str, str] = {}) -> list[memoryview]:
    """The body in pieces, which keep the tensors alive.

    Safetensors has no texts, so a list crosses as the bytes of its JSON. The metadata's `texts`
    names those lists.
    """
    tensors = dict(values)
    texts = [name for name, value in values.items() if isinstance(value, list)]
    for name in texts:
        as_json = bytearray(json.dumps(values[name]), "ascii")
        tensors[name] = torch.frombuffer(as_json, dtype=torch.uint8)
    if texts:
        metadata = {**metadata, "texts": json.dumps(texts)}
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    pieces = []
    offset = 0
    # The widest types go first, so that each tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda pair: -pair[1].dtype.itemsize):
        pieces.append(_bytes_of(tensor.cpu().contiguous()))
        header[name] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # The tensors then start at a multiple of 8.
    return [memoryview(len(text).to_bytes(8, "little") + text), *pieces]


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    if not tensor.numel():
        return memoryview(bytearray())
    return tensor.view(-1).view(torch.uint8).numpy().data


def file_path(item: int, digest: int) -> str:
    """Below a data set's route. It holds a hash of the contents, so caches may keep it for good."""
    return f"/files/{item}/{digest:016x}"


def etag(pieces: Iterable[memoryview]) -> str:
    """A body's ETag, which is also its checksum."""
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return f'"{digest.hexdigest()}"'


def decode(
    read_into: Callable[[memoryview], None],
    length: int | None,
    checksum: str,
    into: Mapping[str, torch.Tensor],
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Reads a body, of `length` bytes if known. Tensors named in `into` go there, and must fit."""
    pieces: list[memoryview] = []

    def read_bytes(count: int) -> bytearray:
        data = bytearray(count)
        pieces.append(memoryview(data))
        read_into(pieces[-1])
        return data

    room = (_LONGEST_UNANNOUNCED_BODY if length is None else length) - 8
    header_size = int.from_bytes(read_bytes(8), "little")
    if header_size > min(room, _LONGEST_HEADER):
        raise Damaged("its header is too long")
    layout, metadata, data_size = _parse_header(read_bytes(header_size))
    size = header_size + data_size
    if size > room or (length is not None and size < room):
        raise Damaged("its tensors do not have the size of its body")
    missing = into.keys() - layout.keys()
    if missing:
        raise Damaged(f"it has no {min(missing)}")
    tensors = {}
    for name, (shape, dtype) in layout.items():
        try:
            tensor = into[name] if name in into else torch.empty(shape, dtype=dtype, device="cpu")
        except (RuntimeError, MemoryError) as error:
            raise Damaged(f"there is no room for its {name} of shape {list(shape)}") from error
        if (tensor.shape, tensor.dtype) != (shape, dtype):
            raise Damaged(f"its {name} have the shape {list(shape)}")
        pieces.append(_bytes_of(tensor))
        read_into(pieces[-1])
        tensors[name] = tensor
    if etag(pieces) != checksum:
        raise Damaged("it does not match its checksum")
    return tensors, metadata


def _parse_header(text: bytearray) -> tuple[_Layout, dict[str, str], int]:
    """Each tensor's shape and type in the body's order, the metadata, and the tensors' bytes."""
    layout = {}
    offset = 0
    try:
        header = json.loads(text)
        metadata = dict(header.pop("__metadata__", {}))
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("metadata must be text")
        for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            dtype = TYPES[entry["dtype"]]
            shape = tuple(entry["shape"])
            are_counts = all(type(side) is int and 0 <= side < 2**63 for side in shape)
            if len(shape) > _MOST_DIMENSIONS or not are_counts:
                raise ValueError("a shape must be a few counts")
            end = offset + math.prod(shape) * dtype.itemsize
            if entry["data_offsets"] != [offset, end]:
                raise ValueError("tensors must lie end to end")
            layout[name] = shape, dtype
            offset = end
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Damaged(f"its header is malformed ({error!r:.200})") from error
    return layout, metadata, offset

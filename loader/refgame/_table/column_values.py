"""Makes a column of the values that a user or a file gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import OptionError, some
from .columns import Column, read_only, text_column
from .table import KeyIndex

# For each of NumPy's kinds of number, the bytes of the widest type that a tensor can hold.
_WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}
_LISTS = (list, tuple, np.ndarray)


def aligned_column(name: str, given: Any, keys: Sequence[str]) -> Column:
    """From values in the order of the keys, or from a mapping, which may hold other keys too."""
    # A pandas series goes by its index if that holds names, and else by position.
    is_series = getattr(given, "ndim", 0) == 1 and hasattr(given, "keys")
    if isinstance(given, Mapping) or (is_series and isinstance(given.keys()[0], str)):
        given = _in_order(name, given, keys)
    return as_column(name, given, keys)


def as_column(name: str, given: Any, keys: Sequence[object], unit: str = "item") -> Column:
    """From one value for each of the keys, which name them in messages."""
    if np.ma.is_masked(given):
        raise OptionError(f"column {name!r} has masked values: fill them")
    # A read-only memory map is not copied, since it may be larger than memory.
    is_mapped = isinstance(given, np.memmap) and not given.flags.writeable
    if hasattr(given, "__array__"):
        given = _as_array(given)
    if isinstance(given, str | bytes) or not (isinstance(given, Sequence) or _is_list(given)):
        raise OptionError(
            f"column {name!r} needs a value for each {unit}; got {type(given).__name__}"
        )
    if len(given) != len(keys):
        raise OptionError(f"column {name!r} has {len(given):,} values for {len(keys):,} {unit}s")
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OSUT":
        return _numbers(name, given if is_mapped else given.copy())

    values = list(given)
    gaps = [str(key) for key, value in zip(keys, values, strict=True) if value is None]
    if gaps:
        raise OptionError(f"column {name!r} has None for {unit} {some(gaps)}")
    if any(map(_has_text, values)):
        return _texts(name, values, keys, unit)
    return _stacked(name, values, keys, unit)


def _stacked(name: str, values: list[Any], keys: Sequence[object], unit: str) -> Column:
    arrays = [_as_array(value) for value in values]
    for key, array in zip(keys, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise OptionError(
                f"column {name!r} needs one shape, but {unit} {keys[0]!r} has "
                f"{list(arrays[0].shape)} and {unit} {key!r} has {list(array.shape)}: pad them"
            )
    column = _numbers(name, np.array(arrays))
    if column.dtype.kind == "f" and any(map(_is_too_long_for_a_float, arrays)):
        raise OptionError(f"column {name!r} has whole numbers that its floats would round")
    return column


def _in_order(name: str, given: Any, keys: Sequence[str]) -> list[Any]:
    """A mapping's value for each of the keys. An exact key wins over another spelling of it."""
    index = KeyIndex(keys)
    exact = set(map(str, given.keys())).intersection(keys)
    values: dict[int, Any] = {}
    for key, value in given.items():
        item = index.find(str(key))
        if item is None or (keys[item] in exact and keys[item] != str(key)):
            continue
        if item in values:
            raise OptionError(f"column {name!r} has two values for {keys[item]!r}")
        values[item] = value
    missing = [key for item, key in enumerate(keys) if item not in values]
    if missing:
        raise OptionError(
            f"column {name!r} has no value for {some(missing, 3)}. "
            f"Its keys are {some(list(map(str, given.keys())), 3) or 'none'}"
        )
    return [values[item] for item in range(len(keys))]


def _as_array(value: Any) -> Column:
    if hasattr(value, "detach"):  # A torch tensor, which may lie on a GPU or have a gradient.
        if str(value.dtype) == "torch.bfloat16":  # NumPy has no such type.
            value = value.float()
        value = value.numpy(force=True)
    try:
        return np.asarray(value)
    except ValueError:  # Lists of uneven lengths, which `_numbers` refuses.
        return np.array(None)


def _is_too_long_for_a_float(array: Column) -> bool:
    return array.dtype.kind in "iu" and bool(((array > 2**53) | (array < -(2**53))).any())


def _numbers(name: str, array: Column) -> Column:
    if array.dtype.itemsize > _WIDEST.get(array.dtype.kind, 0) or not array.size:
        raise OptionError(
            f"column {name!r} must hold numbers of one shape, or texts; "
            f"got {array.dtype} of shape {list(array.shape)}"
        )
    return read_only(array.astype(array.dtype.newbyteorder("="), copy=False))


def _has_text(value: Any) -> bool:
    first = value[0] if _is_list(value) and len(value) else value
    return isinstance(first, str | bytes)


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _texts(name: str, values: list[Any], keys: Sequence[object], unit: str) -> Column:
    def text(key: object, value: Any) -> str:
        if isinstance(value, bytes):  # As HDF5 gives its texts.
            return value.decode(errors="surrogateescape")
        if not isinstance(value, str):
            raise OptionError(f"column {name!r} holds texts, but {unit} {key!r} has {value!r:.60}")
        return str(value)

    def texts(key: object, value: Any) -> tuple[str, ...]:
        return tuple(text(key, one) for one in (value if _is_list(value) else [value]))

    # If any item has a list of texts, all get a tuple.
    read = texts if any(map(_is_list, values)) else text
    return text_column([read(key, value) for key, value in zip(keys, values, strict=True)])

"""Makes a column of the values that a user or a file gives."""

from collections.abc import Mapping, Sequence
from itertools import count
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
    return as_column(name, by_key(name, given, keys), keys)


def by_key(name: str, given: Any, keys: Sequence[str]) -> Any:
    """Values in the order of the keys. A pandas series or data frame may be indexed by them."""
    if isinstance(given, Mapping):
        return _in_order(name, list(given.items()), keys)
    if hasattr(given, "iloc") and len(given) and _holds_keys(given.index.tolist(), keys):
        return given.iloc[_in_order(name, list(zip(given.index, count())), keys)]
    return given


def _holds_keys(index: list[Any], keys: Sequence[str]) -> bool:
    """An index of numbers may as well be what is left of the rows' places after a shuffle."""
    if isinstance(index[0], str):
        return True
    names = list(map(str, index))
    places = list(map(str, range(len(keys))))
    return places not in (names, list(keys)) and set(keys) <= set(names)


def as_column(name: str, given: Any, keys: Sequence[object], unit: str = "item") -> Column:
    """From one value for each of the keys, which name them in messages."""
    if np.ma.is_masked(given):
        raise OptionError(f"column {name!r} has masked values: fill them")
    # A read-only memory map is not copied, since it may be larger than memory.
    is_mapped = isinstance(given, np.memmap) and not given.flags.writeable
    if hasattr(given, "__array__"):
        given = as_numpy(given)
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
    # Only lists of texts may be empty, and those of a few chosen games may all be.
    is_all_empty = all(isinstance(value, list | tuple) and not value for value in values)
    if any(map(_has_text, values)) or (values and is_all_empty):
        return _texts(name, values, keys, unit)
    return _stacked(name, values, keys, unit)


def _stacked(name: str, values: list[Any], keys: Sequence[object], unit: str) -> Column:
    arrays = [as_numpy(value) for value in values]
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


def _in_order(name: str, pairs: list[tuple[Any, Any]], keys: Sequence[str]) -> list[Any]:
    """The value for each of the keys. An exact key wins over another spelling of it."""
    index = KeyIndex(keys)
    names = [str(key) for key, _ in pairs]
    exact = set(names).intersection(keys)
    values: dict[int, Any] = {}
    for key, value in pairs:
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
            f"Its keys are {some(names, 3) or 'none'}"
        )
    return [values[item] for item in range(len(keys))]


def as_numpy(value: Any) -> Column:
    if hasattr(value, "detach"):  # A torch tensor, which may lie on a GPU or have a gradient.
        if str(value.dtype).startswith(("torch.bfloat", "torch.float8")):  # NumPy lacks these.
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

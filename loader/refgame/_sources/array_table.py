"""The table of a source whose labels, views, instances and keys come as arrays."""

from collections import Counter
from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import OptionError, some
from .._options import as_array
from .._table.column_values import by_key
from .._table.table import VIEWS, Table
from .roles import Labels, by_first_item, numbered, sorted_by, text_of


def array_table(
    count: int, labels: Any = None, views: Any = None, instances: Any = None, keys: Any = None
) -> Table:
    """Each value is a name as it stands, even -1 or "none"."""
    names = tuple(map(str, range(count))) if keys is None else _keys(keys, count)

    def labels_of(option: str, given: Any) -> Labels:
        if given is None:
            return Labels(["0"], np.zeros(count, np.int64))
        # Without keys, a series goes by position, as its data does.
        if keys is not None or not hasattr(given, "iloc"):
            given = by_key(option, given, names)
        return _in_rising_order(option, given, count)

    classes, class_numbers = labels_of("labels", labels)
    instance_numbers = np.arange(count)
    if instances is not None:  # A name counts within its class.
        own = labels_of("instances", instances).numbers
        instance_numbers = by_first_item(own * len(classes) + class_numbers)
    return Table(
        keys=names,
        classes=tuple(classes),
        split_names=("",),
        labels=class_numbers,
        instances=instance_numbers,
        views=_views(labels_of("views", views)).astype(np.uint8),
        splits=np.zeros(count, np.int64),
        records=np.arange(count),
    )


def _keys(given: Any, count: int) -> tuple[str, ...]:
    keys = tuple(map(str, _plain("keys", given, count).tolist()))
    if len(set(keys)) < count:
        repeated = [key for key, uses in Counter(keys).items() if uses > 1]
        raise OptionError(f"keys must differ, but {some(repeated)} stand more than once")
    return keys


def _views(given: Labels) -> Ints:
    known = {spelling: n for n, view in enumerate(VIEWS) for spelling in (view, str(n))}
    unknown = [name for name in given.names if name not in known]
    if unknown:
        raise OptionError(f"views must be 'photo' or 'sketch', or 0 or 1; got {some(unknown)}")
    return np.array([known[name] for name in given.names])[given.numbers]


def _in_rising_order(option: str, given: Any, count: int) -> Labels:
    values = _plain(option, given, count)
    if values.dtype == object:
        return sorted_by(numbered(values.tolist()), str)
    distinct, numbers = np.unique(values, return_inverse=True)
    return Labels(list(map(str, distinct.tolist())), numbers)


def _plain(option: str, given: Any, count: int) -> Any:
    """An array with a whole number or a `str` for each item."""
    is_texts = isinstance(given, list | tuple) and all(isinstance(one, str) for one in given)
    # NumPy's own text types would drop a zero byte at a name's end.
    values = np.array(given, object) if is_texts else as_array(option, given)
    if values.shape != (count,):
        raise OptionError(
            f"{option} must have shape [{count}], as data has its items along its first axis; "
            f"got {list(values.shape)}"
        )
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    if values.dtype.kind in "biu":
        return values
    texts = values.tolist()
    if not all(issubclass(kind, str | bytes) for kind in set(map(type, texts))):
        raise OptionError(
            f"{option} must be whole numbers or names, none missing; got {values.dtype}"
        )
    return np.fromiter(map(text_of, texts), object, count)

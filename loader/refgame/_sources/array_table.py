"""The table of a source whose labels, views, instances and keys come as arrays."""

from collections import Counter
from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import OptionError, some
from .._options import as_array
from .._table.column_values import by_key
from .._table.table import VIEWS, Table


def array_table(
    count: int, labels: Any = None, views: Any = None, instances: Any = None, keys: Any = None
) -> Table:
    names = tuple(map(str, range(count))) if keys is None else _keys(keys, count)

    def matched(name: str, given: Any) -> Any:
        # Without keys, a series goes by position, as its data does.
        return given if keys is None and hasattr(given, "iloc") else by_key(name, given, names)

    labels = np.zeros(count) if labels is None else matched("labels", labels)
    views = matched("views", views)
    instances = matched("instances", instances)
    classes, label_numbers = _numbered("labels", labels, count)
    instance_numbers = np.arange(count)
    if instances is not None:
        # As in a manifest, a name counts within its class. Numbers rise with the first item.
        _, name_numbers = _numbered("instances", instances, count)
        pairs = name_numbers * len(classes) + label_numbers
        _, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
        instance_numbers = np.unique(firsts[groups], return_inverse=True)[1]
    return Table(
        keys=names,
        classes=classes,
        split_names=("",),
        splits=np.zeros(count, np.int64),
        records=np.arange(count),
        labels=label_numbers,
        instances=instance_numbers,
        views=(np.zeros(count) if views is None else _views(views, count)).astype(np.uint8),
    )


def _numbered(name: str, given: Any, count: int) -> tuple[tuple[str, ...], Ints]:
    """The distinct values in rising order as texts, and each item's number among them."""
    is_texts = isinstance(given, list | tuple) and all(isinstance(one, str) for one in given)
    # NumPy's own text types would drop a zero byte at a name's end.
    values = np.array(given, object) if is_texts else as_array(name, given)
    if values.shape != (count,):
        raise OptionError(
            f"{name} must have shape [{count}], as data has its items along its first axis; "
            f"got {list(values.shape)}"
        )
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    if values.dtype.kind in "biu":
        distinct, numbers = np.unique(values, return_inverse=True)
        return tuple(map(str, distinct.tolist())), numbers
    # HDF5 gives its texts as bytes.
    texts = [
        v.decode(errors="surrogateescape") if isinstance(v, bytes) else v for v in values.tolist()
    ]
    if not all(isinstance(text, str) for text in texts):
        raise OptionError(
            f"{name} must be whole numbers or names, none missing; got {values.dtype}"
        )
    number_of = {text: number for number, text in enumerate(sorted(set(texts)))}
    return tuple(map(str, number_of)), np.array([number_of[text] for text in texts])


def _views(given: Any, count: int) -> Ints:
    names, numbers = _numbered("views", given, count)
    known = {spelling: n for n, view in enumerate(VIEWS) for spelling in (view, str(n))}
    if unknown := [name for name in names if name not in known]:
        raise OptionError(f"views must be 'photo' or 'sketch', or 0 or 1; got {some(unknown)}")
    return np.array([known[name] for name in names])[numbers]


def _keys(given: Any, count: int) -> tuple[str, ...]:
    names, numbers = _numbered("keys", given, count)
    keys = tuple(names[number] for number in numbers.tolist())
    if len(names) < count:
        repeated = [key for key, uses in Counter(keys).items() if uses > 1]
        raise OptionError(f"keys must differ, but {some(repeated)} stand more than once")
    return keys

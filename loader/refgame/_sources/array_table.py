"""The table of a source whose labels, views, instances and keys come as arrays."""

from collections import Counter
from typing import Any

import numpy as np

from .._errors import OptionError, some
from .._options import as_array
from .._table.column_values import by_key
from .._table.table import VIEWS, Table
from .roles import Field, Options, find_roles, table_of


def array_table(
    count: int, labels: Any = None, views: Any = None, instances: Any = None, keys: Any = None
) -> Table:
    names = list(map(str, range(count) if keys is None else _plain("keys", keys, count)))
    repeated = [key for key, uses in Counter(names).items() if uses > 1]
    if repeated:
        raise OptionError(f"keys must differ, but {some(repeated)} stand more than once")

    def values(option: str, given: Any) -> list[Any]:
        # Without keys, a series goes by position, as its data does.
        if keys is not None or not hasattr(given, "iloc"):
            given = by_key(option, given, names)
        return _plain(option, given, count)

    fields = [_numbered("class", [0] * count if labels is None else values("labels", labels))]
    if instances is not None:
        fields.append(_numbered("instance", values("instances", instances)))
    if views is not None:
        spellings = {name: view for n, view in enumerate(VIEWS) for name in (n, str(n), view)}
        own = values("views", views)
        unknown = set(own) - set(spellings)
        if unknown:
            raise OptionError(f"views must be 'photo' or 'sketch', or 0 or 1; got {some(unknown)}")
        fields.append(Field("view", lambda: [spellings[view] for view in own]))
    return table_of(names, find_roles(fields, Options(class_column="class"), "the arrays"))


def _numbered(role: str, values: list[Any]) -> Field:
    """In rising order. Each value is a name as it stands, even -1 or "none"."""
    number_of = {value: number for number, value in enumerate(sorted(set(values)))}
    names = dict(enumerate(map(str, number_of)))
    return Field(role, lambda: [number_of[value] for value in values], class_names=names)


def _plain(option: str, given: Any, count: int) -> list[Any]:
    """A whole number or a text for each item."""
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
    # HDF5 gives its texts as bytes.
    own = [
        v.decode(errors="surrogateescape") if isinstance(v, bytes) else v for v in values.tolist()
    ]
    if values.dtype.kind not in "biu" and not all(isinstance(text, str) for text in own):
        raise OptionError(
            f"{option} must be whole numbers or names, none missing; got {values.dtype}"
        )
    return own

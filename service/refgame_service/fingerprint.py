"""What replicas compare, to know that they would give the same replies."""

import json
from collections.abc import Collection, Iterator

import xxhash

from refgame import Catalog, DataError, ResourceError
from refgame._serving import Served, holds_texts

from .parts import Parts


def rows_fingerprint(data: Served, decoders: Collection[str]) -> str:
    """Of the files, their table and the decoders. Clients' disk caches rely on its formula."""
    digest = xxhash.xxh3_128(data.digests.astype("<u8").tobytes())
    for column in data.table_arrays().values():
        digest.update(column.tobytes())
    digest.update(str(sorted(decoders)).encode())
    return digest.hexdigest()


def full_fingerprint(of_rows: str, catalog: Catalog, parts: Parts) -> str:
    """Adds the columns, the operator's splits and the class lists, if there are any."""
    additions = sorted(_additions(catalog, parts))
    if not additions:
        return of_rows
    return _digest([of_rows, additions])


def _additions(catalog: Catalog, parts: Parts) -> Iterator[tuple[str, str, str]]:
    """The kind, name and contents of each. It does not matter which flags have made them."""
    for name in _column_names(catalog):
        yield "column", name, _column_digest(catalog, name)
    for name, part in parts.operators_splits.items():
        yield "split", name, _digest([part.classes, catalog.index_of(part).tolist()])
    for name, classes in parts.class_lists.items():
        yield "class list", name, _digest(classes)


# A column that cannot be read fails only the requests for it, so the service still starts.


def _column_names(catalog: Catalog) -> list[str]:
    try:
        return list(catalog.columns)
    except ResourceError:
        raise
    except DataError:
        return []


def _column_digest(catalog: Catalog, name: str) -> str:
    """The catalog keeps what is read here, so a later edit of the file changes no reply."""
    try:
        values = catalog.columns[name]
    except ResourceError:
        raise
    except DataError:
        return "unreadable"
    if holds_texts(values):
        return _digest(values.tolist())
    return _digest([values.dtype.str, values.shape, xxhash.xxh3_128_hexdigest(values.tobytes())])


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())

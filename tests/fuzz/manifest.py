"""CSV manifests, and the way of their names through the scan cache."""

from contextlib import suppress
from pathlib import Path

import refgame as rg
from refgame._sources.formats.manifest import scan_manifest
from refgame._sources.scan import Findings
from refgame._table.serialize import table_from_arrays, table_to_arrays

from ._files import as_file, encodings

SEEDS = encodings(
    "path,class\n2.jpg,cat\nb/é.jpg,3.0\n",
    "path,class\na/1.jpg,c\0t\n2.jpg,dog\n",
    "path,class\na/\0.jpg,cat\n",
    'Title\r\nfile;label;instance;view;split\r\n"a\\1.png";-1;x;photo;val\r\n2.jpg;7;x;sketch;a',
)


def one_input(data: bytes) -> None:
    path = Path(as_file(data))
    path.with_name("2.jpg").touch()  # A list of which no image exists would give no table.
    with suppress(rg.DataError):
        table = scan_manifest(str(path), Findings()).table
        stored = table_from_arrays(table_to_arrays(table))
        assert (stored.classes, stored.split_names) == (table.classes, table.split_names)
        assert stored.fingerprint == table.fingerprint

"""What the targets for text files share."""

import tempfile
from pathlib import Path

_FOLDER = tempfile.TemporaryDirectory(prefix="refgame-")


def as_file(data: bytes) -> str:
    (path := Path(_FOLDER.name, "input.csv")).write_bytes(data)
    return str(path)


def encodings(*texts: str) -> list[bytes]:
    return [text.encode(encoding) for text in texts for encoding in ("utf-8", "utf-16")]

"""A known picture, for checking decoders."""

import io

import numpy as np
from PIL import Image

from .row_format import RowFormat


def sample_jpeg(row_format: RowFormat) -> bytes:
    y, x = np.mgrid[: row_format.height * 3 // 2 + 16, : row_format.width * 3 // 2 + 24]
    waves = np.dstack([np.sin(x / 11), np.cos(y / 7), np.sin((x + y) / 17)])
    file = io.BytesIO()
    Image.fromarray((128 + 100 * waves).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()

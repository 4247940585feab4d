"""A known picture, for checking decoders."""

import io

import numpy as np
from PIL import Image

from .row_format import RowFormat

_LONGEST_SIDE = 1024


def sample_jpeg(row_format: RowFormat) -> bytes:
    height, width = (min(side, _LONGEST_SIDE) for side in row_format.shape[1:])
    y, x = np.mgrid[: height * 3 // 2 + 16, : width * 3 // 2 + 24]
    waves = np.dstack([np.sin(x / 11), np.cos(y / 7), np.sin((x + y) / 17)])
    file = io.BytesIO()
    Image.fromarray((128 + 100 * waves).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()

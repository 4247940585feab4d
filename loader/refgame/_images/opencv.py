"""Decodes with OpenCV."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .._arrays import Bytes
from .decoder import HostDecoder
from .failures import Undecodable, Unreadable
from .header import Encoded
from .tiff import GREY, WHITE_IS_ZERO


class OpenCVDecoder(HostDecoder):
    name = "opencv"
    gives_bgr = True

    def picture(self, image: Encoded) -> Bytes:
        if image.has_alpha and self.row_format.background is not None:
            raise Unreadable("it drops transparency")
        if image.kind == "WebP" and image.orientation != 1:
            raise Unreadable("release 4.12 ignores a WebP file's orientation")
        if image.kind in ("AVIF", "HEIC"):
            raise Unreadable(f"it leaves {image.kind} to Pillow")
        if image.kind == "Netpbm" and (image.white not in (255, 65535) or image.data[1] in b"123"):
            raise Unreadable("it reads only binary Netpbm files whose levels fill 8 or 16 bits")
        tiff = image.tiff
        if tiff and not tiff.suits_opencv:
            raise tiff.refusal()
        # Two kinds of TIFF are read as stored, and brought to 8 bits here: floats, and tiled
        # 16-bit grey, whose edge tiles OpenCV 4.12 garbles when it converts them itself.
        is_raw = tiff and (tiff.floats or (tiff.tiled and tiff.bits == 16 and tiff.colors <= GREY))
        flags = cv2.IMREAD_UNCHANGED if is_raw else cv2.IMREAD_COLOR
        if image.is_grey and self.row_format.resample in ("antialias", "bicubic"):
            flags = cv2.IMREAD_GRAYSCALE
        try:
            decoded: NDArray[Any] | None = cv2.imdecode(np.frombuffer(image.data, np.uint8), flags)
        except cv2.error as error:
            raise Undecodable.of(error, error.err) from error
        if decoded is None:
            raise Undecodable(f"the {image.kind} data is damaged or of an unsupported kind")
        if tiff and tiff.floats:
            decoded = _from_floats(1 - decoded if tiff.colors == WHITE_IS_ZERO else decoded)
        elif tiff and is_raw:
            levels = ~decoded if tiff.colors == WHITE_IS_ZERO else decoded
            decoded = (levels >> 8).astype(np.uint8)
        return decoded if decoded.ndim == 3 else decoded[..., None]


def _from_floats(picture: NDArray[Any]) -> Bytes:
    channels = np.atleast_3d(picture)
    if picture.dtype.kind != "f" or channels.shape[2] not in (1, 3):
        raise Unreadable("this kind of TIFF is not supported")
    # Floats run from 0 to 1, but an earlier resizing may have overshot. Viewers clip that.
    if not (picture.min() > -1 and picture.max() < 2):
        raise Unreadable("floats far outside 0 to 1 have no agreed white level")
    levels: Bytes = np.rint(channels.clip(0, 1) * 255).astype(np.uint8)
    return levels

"""Decodes with OpenCV."""

from typing import cast

import cv2
import numpy as np

from .._arrays import Bytes
from .decoder import HostDecoder
from .header import Encoded, Unreadable
from .resize import BGR, resize
from .row_format import Placement


class OpenCVDecoder(HostDecoder):
    name = "opencv"
    channel_order = BGR

    def resized(self, image: Encoded) -> tuple[Bytes, Placement]:
        if image.has_alpha and self.row_format.background is not None:
            raise Unreadable("it drops transparency")
        try:
            decoded = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR)
        except cv2.error as error:
            raise Unreadable(error.err) from error
        if decoded is None:
            raise Unreadable(f"the {image.kind} data is damaged or of an unsupported kind")
        return resize(cast(Bytes, decoded), self.row_format)

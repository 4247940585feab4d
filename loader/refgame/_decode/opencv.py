"""Decodes with OpenCV."""

from typing import cast

import cv2
import numpy as np
import torch

from .._arrays import Bytes
from .decoder import HostDecoder, resize_linear
from .header import Encoded, Unreadable
from .row_format import Placement


class OpenCVDecoder(HostDecoder):
    name = "opencv"
    plane_order = (2, 1, 0)

    def resized(self, image: Encoded) -> tuple[Bytes, Placement]:
        if image.has_alpha and self.row_format.background is not None:
            raise Unreadable("it drops transparency")
        try:
            decoded = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR)
        except cv2.error as error:
            raise Unreadable(error.err) from error
        if decoded is None:
            raise Unreadable(f"the {image.kind} data is damaged or of an unsupported kind")
        picture = cast(Bytes, decoded)
        placement = self.row_format.place(*picture.shape[:2])
        resize = resize_linear if self.row_format.resample == "linear" else _resize_antialiased
        return resize(picture, placement), placement


def _resize_antialiased(picture: Bytes, placement: Placement) -> Bytes:
    # OpenCV lacks Pillow's filter. torch has it, and is fastest on channels-last uint8.
    batch = torch.from_numpy(picture[None]).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, placement[:2], mode="bilinear", antialias=True)
    return np.ascontiguousarray(resized.numpy()[0].transpose(1, 2, 0))

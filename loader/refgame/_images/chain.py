"""Decodes each image with the first decoder that can.

DALI takes only opaque 8-bit JPEG and PNG. OpenCV passes transparency, turned WebP, AVIF, HEIC and
the rarer kinds of Netpbm on to Pillow.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from .._arrays import Bytes
from .decoder import Decoder, Land
from .failures import Unreadable
from .header import Encoded, probe
from .opencv import OpenCVDecoder
from .pillow import PillowDecoder, upright_picture

# A 12-bit picture in a 16-bit file comes out no brighter than 15. Filters may overshoot that.
_DIM_LEVEL = 24
_HIDDEN = (
    "it is drawn in its alpha channel, which these pixels drop, so it would come out blank. Give "
    "Pixels, Pixels.opencv or Pixels.from_config background=255 to keep the picture"
)
AddBoxes = Callable[[Mapping[int, Encoded]], dict[int, Encoded]]


class Outcome(NamedTuple):
    failed: dict[int, str]
    """The reason for each image that no decoder could read, or whose picture would be lost."""
    fallbacks: int
    """How many images the first decoder passed to another."""
    dim: list[int]
    """The first 16-bit image that uses 12 bits or fewer, and so comes out nearly black."""


class DecoderChain:
    def __init__(self, first: Decoder) -> None:
        self.first = first
        others = (kind for kind in (OpenCVDecoder, PillowDecoder) if not isinstance(first, kind))
        self._decoders = [first, *(kind(first.row_format) for kind in others)]
        self._has_found_dim = False

    def decode(
        self,
        files: Mapping[int, bytes],
        out: Bytes,
        add_boxes: AddBoxes | None = None,
        land: Land | None = None,
    ) -> Outcome:
        """Writes the row of `files[i]` to `out[i]`, or its crops from there on, as a `Decoder`."""
        images, failed = self._probe(files)
        waiting = add_boxes(images) if add_boxes else images
        fallbacks = 0
        reasons: dict[int, list[str]] = {}
        for decoder in self._decoders:
            if not waiting:
                break
            refused = decoder.decode(waiting, out, land)
            if decoder is not self.first:
                fallbacks += len(waiting) - len(refused)
            for place, why in refused.items():
                reasons.setdefault(place, []).append(f"{decoder.name}: {why}")
            waiting = {place: waiting[place] for place in sorted(refused)}
        failed |= {place: "; ".join(reasons[place]) for place in waiting}

        # Only plain images are decoded on a device, so these rows are all in `out`.
        unusual = {
            place: image
            for place, image in images.items()
            if not image.plain and place not in failed
        }
        failed |= dict.fromkeys(self._hidden(unusual, out), _HIDDEN)
        return Outcome(failed, fallbacks, self._first_dim(unusual, out))

    def _probe(self, files: Mapping[int, bytes]) -> tuple[dict[int, Encoded], dict[int, str]]:
        images = {}
        failed = {}
        for place, data in files.items():
            try:
                images[place] = probe(data)
            except Unreadable as reason:
                failed[place] = str(reason)
        return images, failed

    def _hidden(self, images: Mapping[int, Encoded], out: Bytes) -> list[int]:
        """Images whose whole picture was in the alpha channel that the row format drops."""
        if self.first.row_format.background is not None:
            return []
        transparent = (place for place, image in images.items() if image.has_alpha)
        return [place for place in transparent if _drawn_in_alpha(images[place], out[place])]

    def _first_dim(self, images: Mapping[int, Encoded], out: Bytes) -> list[int]:
        """Being sure takes a second decode, so the search ends for good at the first."""
        background = self.first.row_format.background or 0
        for place, image in images.items():
            if self._has_found_dim or image.white != 65535:
                continue
            bright = out[place][out[place] > _DIM_LEVEL]
            if np.isin(bright, background).all() and _is_dim(image):
                self._has_found_dim = True
                return [place]
        return []


def _is_dim(image: Encoded) -> bool:
    try:
        levels = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return False
    return levels is not None and 0 < int(np.atleast_3d(levels)[..., :3].max()) < 1 << 12


def _drawn_in_alpha(image: Encoded, planes: Bytes) -> bool:
    # Most of a lost drawing is one colour, even with padding or a coloured stroke.
    if np.mean(planes == planes[:, :1, :1]) < 0.9:
        return False
    try:
        picture = np.asarray(upright_picture(image).convert("RGBA"))
    except Unreadable:
        return False
    opaque = picture[..., 3] > 127
    if opaque.all() or not opaque.any():
        return False
    strokes = picture[opaque][:, :3]
    ground = picture[~opaque][0, :3]
    return bool(np.mean((strokes == ground).all(axis=1)) > 0.5)

"""The CPU kernel's code for blurring one image, in a buffer that stays in the core's cache."""

from collections.abc import Callable

from ..._pixels import Pixels
from ..augmenting import Params, blur_radius, filtered
from ..compiler import F32, Function, Value
from .augment import Strips

_LANES, _FLOAT = 16, 4


def blur_room(pixels: Pixels) -> int:
    """Bytes for all planes with margins left and right, and for one with them above and below."""
    (channels, height, width), margins = pixels.shape, 2 * blur_radius(pixels)
    floats = channels * height * (width + margins) + (height + margins) * width
    return _FLOAT * floats if margins else 0


def blurred_strips(
    code: Function, pixels: Pixels, strips: Strips, draws: Value, room: Value, out_lanes: int
) -> Strips:
    (channels, height, width), radius = pixels.shape, blur_radius(pixels)
    pitch = _FLOAT * (width + 2 * radius)
    planes = [room + plane * height * pitch + _FLOAT * radius for plane in range(channels)]
    for y, x, levels in strips:
        for plane, level in zip(planes, levels, strict=True):
            (plane + y * pitch + x * _FLOAT).store(level)

    taps = [(draws + _FLOAT * (len(Params._fields) + at)).load(F32) for at in range(radius + 1)]
    with code.when(taps[1] > 0.0), code.each(channels) as channel:
        plane, spare = planes[0] + channel * (height * pitch), room + channels * height * pitch
        _blur_plane(code, plane, pitch, spare, (height, width), taps)

    with code.each(height) as y:
        for x, lanes in code.strips(width, out_lanes):
            yield y, x, [(plane + y * pitch + x * _FLOAT).load(F32, lanes) for plane in planes]


def _blur_plane(
    code: Function, plane: Value, pitch: int, spare: Value, size: tuple[int, int], taps: list[Value]
) -> None:
    """Across into the spare plane, and down from there back into the first."""
    (height, width), radius = size, len(taps) - 1
    spare_pitch = _FLOAT * width
    spare += radius * spare_pitch

    def reflect(first: Value, step: int, length: int, lanes: int | None) -> None:
        with code.each(radius) as offset:
            away = (offset + 1) * step
            (first - away).store((first + away).load(F32, lanes))
            last = first + (length - 1) * step
            (last + away).store((last - away).load(F32, lanes))

    def one_pass(source: Value, source_pitch: int, step: int, out: Value, out_pitch: int) -> None:
        with code.each(height) as y:
            for x, lanes in code.strips(width, 2 * _LANES):
                read = _reader(source + y * source_pitch + x * _FLOAT, step, lanes)
                (out + y * out_pitch + x * _FLOAT).store(filtered(read, taps))

    with code.each(height) as y:
        reflect(plane + y * pitch, _FLOAT, width, None)
    one_pass(plane, pitch, _FLOAT, spare, spare_pitch)
    for x, lanes in code.strips(width, _LANES):
        reflect(spare + x * _FLOAT, spare_pitch, height, lanes)
    one_pass(spare, spare_pitch, spare_pitch, plane, pitch)


def _reader(centre: Value, step: int, lanes: int) -> Callable[[int], Value]:
    return lambda offset: (centre + offset * step).load(F32, lanes)

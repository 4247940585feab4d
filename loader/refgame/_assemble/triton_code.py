# mypy: disable-error-code="untyped-decorator"
"""The Triton kernel. Each program writes one block of one image, in the output's own order."""

import triton
import triton.language as tl

from .kernel import GRAY_WEIGHTS

RED, GREEN, BLUE = (tl.constexpr(weight) for weight in GRAY_WEIGHTS)


@triton.jit
def _by_channel(channel: tl.tensor, first: float, second: float, third: float) -> tl.tensor:
    return tl.where(channel == 0, first, tl.where(channel == 1, second, third))


@triton.jit
def _to_bfloat16(values: tl.tensor) -> tl.tensor:
    # By hand, since the interpreter does not round to the nearest.
    bits = values.to(tl.uint32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)


@triton.jit
def finish(
    levels: tl.tensor,
    channel: tl.tensor,
    out: tl.tensor,
    DIVISOR: tl.constexpr,
    MEAN_0: tl.constexpr,
    MEAN_1: tl.constexpr,
    MEAN_2: tl.constexpr,
    STD_0: tl.constexpr,
    STD_1: tl.constexpr,
    STD_2: tl.constexpr,
) -> tl.tensor:
    """From grey levels to the output's type."""
    dtype: tl.constexpr = out.dtype.element_ty
    values = levels
    if dtype != tl.uint8:
        values = values.to(tl.float32)
        if DIVISOR is not None:
            values = tl.div_rn(values, tl.full(values.shape, DIVISOR, tl.float32))
        if MEAN_0 is not None:
            values -= _by_channel(channel, MEAN_0, MEAN_1, MEAN_2)
        if STD_0 is not None:
            values = tl.div_rn(values, _by_channel(channel, STD_0, STD_1, STD_2))
        if dtype == tl.bfloat16:
            values = _to_bfloat16(values)
    elif levels.dtype == tl.float32:
        values = (values + 0.5).to(tl.int32)
    return values.to(dtype)


# Index tensors are slices at any alignment, which must not cause a second compilation.
@triton.jit(do_not_specialize_on_alignment=["slots", "places"])
def assemble_images(
    rows: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    AREA: tl.constexpr,
    CHANNELS: tl.constexpr,
    REVERSED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN_0: tl.constexpr,
    MEAN_1: tl.constexpr,
    MEAN_2: tl.constexpr,
    STD_0: tl.constexpr,
    STD_1: tl.constexpr,
    STD_2: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (AREA * CHANNELS + BLOCK - 1) // BLOCK
    # Offsets of whole images are 64-bit, since stores and batches pass 2 GiB.
    image = (tl.program_id(0) // blocks).to(tl.int64)
    row = rows + tl.load(slots + image) * (3 * AREA)
    if places is not None:
        image = tl.load(places + image)

    offsets = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < AREA * CHANNELS
    if CHANNELS_LAST:
        channel, pixel = offsets % CHANNELS, offsets // CHANNELS
    else:
        channel, pixel = offsets // AREA, offsets % AREA

    if CHANNELS == 1:
        red = tl.load(row + pixel, inside).to(tl.int32)
        green = tl.load(row + AREA + pixel, inside).to(tl.int32)
        blue = tl.load(row + 2 * AREA + pixel, inside).to(tl.int32)
        values = (red * RED + green * GREEN + blue * BLUE + 0x8000) >> 16
    else:
        plane = 2 - channel if REVERSED else channel
        values = tl.load(row + plane * AREA + pixel, inside)

    values = finish(values, channel, out, DIVISOR, MEAN_0, MEAN_1, MEAN_2, STD_0, STD_1, STD_2)
    tl.store(out + image * (AREA * CHANNELS) + offsets, values, inside)
